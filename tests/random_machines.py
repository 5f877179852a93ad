"""Drawn layers, compiled for drawn machines and simulated, against the interpreter.

A seed names a pair of a machine and a layer. Ten seeds in a row share their machine.
"""

import argparse
import sys
import tempfile
import traceback
from collections import Counter
from importlib import import_module, invalidate_caches
from itertools import count
from pathlib import Path

import numpy as np

import nodegen_runtime as rt
from drawn_layers import Layers
from drawn_machines import Machine
from nodegen.cli import main
from nodegen_toolkit import targets

LAYERS_PER_MACHINE = 10
MOVERS = {"Broadcast", "Pad", "Reshape", "Slice", "Transpose"}
"""The kinds of node with which the host lays tensors out."""


def machine_of(seed):
    return Machine(seed // LAYERS_PER_MACHINE)


def pack_of(machine, folder):
    """Generates the machine's package, once, in a folder that is on the path."""
    spec, package = folder / f"{machine.name}.yaml", f"{machine.name}_ops"
    if not spec.exists():
        spec.write_text(machine.text)
        assert main(["generate", str(spec), "--out", str(folder / package)]) == 0
        invalidate_caches()
    return import_module(package)


def check_pair(seed, folder):
    """Checks one pair, and says whether all its main ops ran on the device."""
    machine = machine_of(seed)
    layers = Layers(seed, machine)
    expected = rt.compile(layers.function).run(layers.feeds)["y"]
    layers.function.attach(pack_of(machine, folder).OPSET)
    binary = targets.assemble(rt.compile(layers.function, machine.name))
    found = binary.run(layers.feeds)["y"]
    # The sign of a float's zero depends on the order of a sum, which a compiler may change.
    np.testing.assert_array_equal(found, expected, "wrong result", strict=True)
    for segment in binary.segments:
        check_setters(machine, binary.isa.decode(segment))
    partition = targets.partition(layers.function, machine.name)
    refusals = {name: refusal_of(name, partition) for name in layers.main_ops}
    for name, reason in refusals.items():
        assert not (reason and layers.main_ops[name]), f"{name} is refused. {reason}\n{partition}"
    return bool(binary.segments) and not any(refusals.values())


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


def refusal_of(name, partition):
    """Why the host does the work of the node with some name, or None if it does not."""
    if any(name in rt.origins(node) for node in partition.device):
        return None
    nodes = [e for e in partition.host if name in rt.origins(e) and e.kind not in MOVERS]
    return "; ".join(f"{each.kind}: {partition.host[each]}" for each in nodes) or None


def check_pairs(wanted, first_seed, folder):
    """Goes on until `wanted` pairs have run on the device or failed, and returns the totals."""
    totals = Counter({"exact on the device": 0, "left to the host": 0, "failed": 0})
    for seed in count(first_seed):
        try:
            totals["exact on the device" if check_pair(seed, folder) else "left to the host"] += 1
        except Exception:
            totals["failed"] += 1
            print(f"Seed {seed} fails:", traceback.format_exc(limit=-1), flush=True)
        if totals["exact on the device"] + totals["failed"] == wanted:
            return totals


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int, help="how many pairs must run on the device")
    parser.add_argument("first_seed", type=int, nargs="?", default=0)
    parser.add_argument("--show", action="store_true", help="print the first machine and layer")
    arguments = parser.parse_args()
    if arguments.show:
        shown = machine_of(arguments.first_seed)
        print(shown.text, Layers(arguments.first_seed, shown).function, sep="\n")
    with tempfile.TemporaryDirectory() as name:
        sys.path.insert(0, name)
        totals = check_pairs(arguments.count, arguments.first_seed, Path(name))
    print(", ".join(f"{number} {outcome}" for outcome, number in totals.items()))
    sys.exit(bool(totals["failed"]))
