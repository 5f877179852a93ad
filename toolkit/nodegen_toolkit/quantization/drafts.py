"""A model on its way from floats to levels: its prepared functions, their samples and profiles."""

from collections.abc import Collection, Mapping
from typing import Any

import nodegen_runtime as rt
from nodegen_runtime.graph.body import Body
from nodegen_toolkit.quantization.bodies import calls_of
from nodegen_toolkit.quantization.calibration import apply_factors, calibrated
from nodegen_toolkit.quantization.fitting import fit
from nodegen_toolkit.quantization.options import Options, Progress
from nodegen_toolkit.quantization.plan import Product, has_integer_form
from nodegen_toolkit.quantization.preparing import has_products, prepare
from nodegen_toolkit.quantization.profile import Profile
from nodegen_toolkit.quantization.samples import Runs, Samples
from nodegen_toolkit.quantization.scopes import Fits, Scope


class Draft:
    """Prepares `main`, a private function. `bodies` has a working copy of each body by its name."""

    def __init__(
        self, main: rt.Function, samples: Mapping[str, Any] | None, progress: Progress
    ) -> None:
        self.main, self.bodies, self._progress = main, prepare(main), progress
        self.samples = None if samples is None else Samples(main, samples)
        self._profile = Profile({}, {}, {})
        self._calls: tuple[Runs, dict[str, Runs]] = (), {}

    @property
    def nodes(self) -> list[rt.Node]:
        return [node for each in (*self.bodies.values(), self.main) for node in each.ordered()]

    def calibrate(self, equalizes: bool) -> Profile:
        """Measure all functions on the samples, which equalizes them too."""
        assert self.samples is not None
        calls = self._calls_in(self.samples)
        self._profile = calibrated(self.main, self.samples, equalizes, self._progress)
        self._profile.bodies = {
            name: calibrated(self.bodies[name], runs, equalizes, self._progress)
            for name, runs in calls.items()
        }
        return self._profile

    def take(self, profile: Profile) -> None:
        """Equalize all functions as a profile says, and use it from now on."""
        self._profile = profile
        apply_factors(self.main, profile)
        for name in self.bodies.keys() & profile.bodies.keys():
            apply_factors(self.bodies[name], profile.bodies[name])

    def _calls_in(self, runs: Runs) -> dict[str, Runs]:
        if self._calls[0] is not runs:
            self._calls = runs, calls_of(self.main, self.bodies, runs, self._progress)
        return self._calls[1]

    def scopes(self, options: Options, kept: Collection[rt.Node], fits: Fits) -> list[Scope]:
        """The scope of each body that can be quantized, and last that of the main function."""
        bodies: dict[str, Scope] = {}
        for name, function in self.bodies.items():
            profile = self._profile if options.weights_only else self._profile.bodies.get(name)
            if profile is not None:
                bodies[name] = Scope(function, profile, options, kept, bodies, fits)
        return [*bodies.values(), Scope(self.main, self._profile, options, kept, bodies, fits)]

    def fitted(
        self, options: Options, kept: Collection[rt.Node], runs: Runs | None, corrects: bool = True
    ) -> list[Scope]:
        """The same, with weights that are rounded for these runs, if there are any."""
        *bodies, main = self.scopes(options, kept, Fits())
        if runs is not None and options.rounding == "output":
            calls = self._calls_in(runs)
            for scope in bodies:
                if scope.function.name in calls:
                    fit(scope, calls[scope.function.name], corrects, self._progress)
            fit(main, runs, corrects, self._progress)
        return [*bodies, main]


def reasons_for_floats(scopes: list[Scope], kept: Collection[rt.Node]) -> dict[rt.Node, str]:
    """Why each product, table or body that stays in floats unasked does so."""
    reasons, known = dict[rt.Node, str](), {scope.function.name for scope in scopes[:-1]}
    for scope in scopes:
        reasons |= scope.floats
        for node in scope.function.ordered():
            for key, body in node.members.items() if node not in kept else ():
                if (
                    isinstance(body, Body)
                    and body.function.name not in known
                    and has_products(body)
                ):
                    reasons[node] = (
                        f"no sample was seen to run the {key} of this {node.kind}"
                        if body.is_cheap_to_copy
                        else f"the {key} of this {node.kind} calls the same functions too often"
                    )
    return reasons


def weighty_nodes(scopes: list[Scope]) -> list[rt.Node]:
    """The quantized products and tables. Any other node is quantized only for their sake."""
    nodes = (node for scope in scopes for node in scope.quantized_nodes if node in scope.plan.nodes)
    return [node for node in nodes if isinstance(node, Product) or not has_integer_form(node)]
