"""The passes of the derived compiler. All but the last only work on its plans for the nodes."""

from collections.abc import Callable

import nodegen_runtime as rt
from nodegen_toolkit.targets.compiler.network.agreement import agree_on_storages
from nodegen_toolkit.targets.compiler.network.building import build_routines
from nodegen_toolkit.targets.compiler.network.grouping import group_into_layers
from nodegen_toolkit.targets.compiler.network.plans import Network
from nodegen_toolkit.targets.compiler.network.residency import keep_on_device
from nodegen_toolkit.targets.compiler.network.weighing import leave_to_host

COSTS, RESIDENCY = "costs", "residency"


def compiler_passes(
    new_network: Callable[[rt.Function], Network | None], is_open: Callable[[rt.Node], bool]
) -> list[rt.Pass]:
    """The passes for the nodes that `is_open` leaves to them. They do nothing without a network."""
    networks: dict[rt.Function, Network | None] = {}
    """Whichever pass comes first makes the plans, since `run_passes` may name any."""

    def on_network(name: str, run: Callable[[Network], object], required: bool = False) -> rt.Pass:
        def apply(function: rt.Function) -> None:
            if function not in networks:
                networks[function] = network = new_network(function)
                if network is not None:
                    group_into_layers(network, is_open)
                    agree_on_storages(network)
            if (network := networks[function]) is not None:
                run(network)

        return rt.GraphPass(name, apply, required=required)

    def weigh(network: Network) -> None:
        while leave_to_host(network):
            agree_on_storages(network)

    def select(network: Network) -> None:
        build_routines(network)
        del networks[network.function]

    return [
        on_network("layers", lambda network: None, required=True),
        on_network(COSTS, weigh),
        on_network(RESIDENCY, keep_on_device),
        on_network("select", select, required=True),
    ]
