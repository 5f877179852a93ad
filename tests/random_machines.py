"""Drawn layers and networks, compiled for drawn machines and simulated, against the interpreter.

A seed names a pair of a machine and a layer, or of a machine and a network.
Ten seeds in a row share their machine.
"""

import argparse
import io
import re
import sys
import tempfile
import traceback
from collections import Counter
from contextlib import redirect_stdout
from functools import partial
from importlib import import_module, invalidate_caches
from itertools import groupby
from multiprocessing import Pool
from pathlib import Path
from random import Random

import numpy as np
import yaml

import nodegen_runtime as rt
from built_bundles import Built
from drawn_layers import Layers
from drawn_machines import Machine
from drawn_networks import Network
from nodegen.cli import main
from nodegen_toolkit import targets

LAYERS_PER_MACHINE, PAIRS_PER_ROUND = 10, 200
MOVERS = {"Broadcast", "Gather", "Pad", "Reshape", "Slice", "Transpose"}
"""The kinds of node with which the host lays tensors out."""
LOOPING = re.compile("MatMul|FullyConnected|Convolution|BatchedReduce|MaxPool")
EXACT, ON_HOST, FAILED = "exact on the device", "left to the host", "failed"


def machine_of(seed):
    return Machine(seed // LAYERS_PER_MACHINE)


def pack_of(machine, folder):
    """Generates the machine's package, once, in a folder that is on the path."""
    spec, package = folder / f"{machine.name}.yaml", f"{machine.name}_ops"
    if not spec.exists():
        spec.write_text(machine.text)
        with redirect_stdout(io.StringIO()):
            assert main(["generate", str(spec), "--out", str(folder / package)]) == 0
        invalidate_caches()
    return import_module(package)


def check_pair(seed, folder):
    """Checks one pair, and says whether all its main ops ran on the device."""
    machine = machine_of(seed)
    layers = Layers(seed, machine)
    expected = rt.compile(layers.function).run(layers.feeds)
    layers.function.attach(pack_of(machine, folder).OPSET)
    binary = targets.assemble(rt.compile(layers.function, machine.name))
    found = binary.run(layers.feeds)
    for name, array in expected.items():
        # The two zeros of a float count as equal, since the order of a sum decides the sign.
        np.testing.assert_array_equal(found[name], array, f"{name} is wrong", strict=True)
    for segment in binary.segments:
        check_setters(machine, binary.isa.decode(segment))
    partition = targets.partition(layers.function, machine.name)
    assert "is never selected" not in str(partition), str(partition)
    for reason in partition.host.values():
        check_reason(machine, reason)
    ran = [ran_on_device(*each, partition) for each in layers.main_ops.items()]
    return all(ran)


def machine_for_networks(seed):
    """The same machine, with more memory, and perhaps with a bus and with costs."""
    random = Random(f"costs {seed // LAYERS_PER_MACHINE}")
    machine = Machine(seed // LAYERS_PER_MACHINE, room=random.choice([1, 4, 16]))
    spec = yaml.safe_load(machine.text)
    spec["device"] = machine.name = f"{machine.name}_with_costs"
    for unit in spec["units"].values() if random.random() < 0.4 else ():
        unit["bus"] = "dram"
    if random.random() < 0.5:
        spec["host"] = {"step_cycles": random.choice([1, 30, 1000])}
        spec.setdefault("launch", {})["cycles"] = random.choice([0, 2000])
    machine.text = yaml.safe_dump(spec, sort_keys=False)
    return machine


def check_network(seed, folder):
    """Checks one network, and says whether the device had two layers of it in one segment."""
    machine = machine_for_networks(seed)
    network = Network(seed, machine)
    expected = rt.compile(network.function, optimize=False).run(network.feeds)
    network.function.attach(pack_of(machine, folder).OPSET)
    program = rt.compile(network.function, machine.name)
    for name, array in targets.assemble(program).run(network.feeds).items():
        np.testing.assert_array_equal(array, expected[name], f"{name} is wrong", strict=True)
    timeline = targets.timeline(program, network.feeds)
    assert timeline.cycles >= timeline.device_cycles + timeline.host_cycles
    assert timeline.explain(None).count(" cycles") >= bool(timeline.layers)
    return len(timeline.layers) > timeline.launches


def check_bundle(seed, folder):
    """Checks one network as a bundle, whose shared memory lies at a drawn address."""
    machine, random = machine_for_networks(seed), Random(f"address {seed}")
    network = Network(seed, machine)
    expected = rt.compile(network.function, optimize=False).run(network.feeds)
    network.function.attach(pack_of(machine, folder).OPSET)
    if not targets.partition(network.function, machine.name).device:
        return False
    last = "NET_DEVICE_LAST_ADDRESS"
    address = random.choice([last, f"{last}/NET_DEVICE_ALIGNMENT/3*NET_DEVICE_ALIGNMENT"])
    options = {"backend": machine.name, "plain": random.random() < 0.3}
    with tempfile.TemporaryDirectory() as name:
        built = Built(network.function, Path(name), f"-DDEVICE_ADDRESS={address}", **options)
        for output, array in built.run(network.feeds).items():
            np.testing.assert_array_equal(array, expected[output], f"{output} is wrong")
    return True


def check_setters(machine, instructions):
    """Each setter must change a register."""
    registers = {}
    for each in instructions:
        values = {
            (name, each.fields["channel"] if is_array else None): each.fields[f"to_{name}"]
            for name, is_array in machine.setters.get(each.kind, {}).items()
        }
        assert not values or values.items() - registers.items(), f"{each} changes no register"
        registers |= values


def check_reason(machine, reason):
    """A reason must not deny an instruction that the machine has."""
    dtype = "float32" if machine.is_float else "integers"
    present = [each.removeprefix("bitwise_") for each in machine.operations]
    denials = [f"`{each}` of {dtype}, which no instruction has" for each in present]
    denials += [f"a sum of {dtype}, which no instruction has"]
    if machine.stores_sums:
        denials += [rf"no instruction brings {machine.sum_dtype} from \w+ to host(;|$)"]
    assert not re.search("|".join(denials), reason), f"this reason is untrue: {reason}"


def ran_on_device(name, is_possible, partition):
    """Whether the device does the work of a node, as it must if that `is_possible`."""
    on_device = any(name in rt.origins(each) for each in partition.device)
    left = [e for e in partition.host if name in rt.origins(e) and e.kind not in MOVERS]
    # A fused node may be taken apart again, and all its parts then have both origins.
    left = [each for each in left if not on_device or LOOPING.match(each.kind)]
    reasons = "; ".join(f"{each.kind}: {partition.host[each]}" for each in left)
    is_possible = is_possible and "fewer cycles" not in reasons
    assert not (left and is_possible), f"{name} is refused. {reasons}"
    return on_device and not left


def outcomes_of(seeds, check, folder):
    """Checks the pairs of one machine, and prints what is wrong with them."""
    outcomes = Counter()
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    for seed in seeds:
        try:
            outcomes[EXACT if check(seed, folder) else ON_HOST] += 1
        except Exception:
            print(f"Seed {seed} fails.", traceback.format_exc(limit=-1), flush=True)
            outcomes[FAILED] += 1
    return outcomes


def check_pairs(check, count, seed, folder, jobs):
    """Goes on from a seed until `count` pairs have run on the device or failed."""
    totals = Counter(dict.fromkeys([EXACT, ON_HOST, FAILED], 0))
    with Pool(jobs or None) as pool:
        while missing := count - totals[EXACT] - totals[FAILED]:
            seeds = range(seed, seed + min(missing, PAIRS_PER_ROUND))
            machines = [list(e) for _, e in groupby(seeds, lambda e: e // LAYERS_PER_MACHINE)]
            for outcomes in pool.imap_unordered(
                partial(outcomes_of, check=check, folder=folder), machines
            ):
                totals.update(outcomes)
            seed, report = seeds.stop, ", ".join(f"{n} {each}" for each, n in totals.items())
            print(f"Up to seed {seeds[-1]}: {report}", flush=True)
    return totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many pairs must run on the device")
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--jobs", type=int, default=1, help="processes, or 0 for one on each core")
    parser.add_argument("--networks", action="store_true", help="draw networks, and not layers")
    parser.add_argument("--bundles", action="store_true", help="draw networks, and bundle them")
    parser.add_argument("--show", action="store_true", help="check just one pair, and print it")
    arguments = parser.parse_args()
    seed, check = arguments.first_seed, check_network if arguments.networks else check_pair
    if arguments.bundles:
        check, arguments.networks = check_bundle, True
    with tempfile.TemporaryDirectory() as name:
        if arguments.show:
            machine = (machine_for_networks if arguments.networks else machine_of)(seed)
            drawn = (Network if arguments.networks else Layers)(seed, machine)
            print(machine.text, drawn.function, sep="\n")
            sys.path.insert(0, name)
            print(EXACT if check(seed, Path(name)) else ON_HOST)
        else:
            sys.exit(
                bool(check_pairs(check, arguments.count, seed, Path(name), arguments.jobs)[FAILED])
            )
