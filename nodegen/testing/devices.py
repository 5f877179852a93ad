"""Checks that a device does the work, and computes from its bytes what it does from the IR."""

from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from random import Random

import nodegen_runtime as rt
from nodegen.builders.inheritance import lineage
from nodegen.model import CaseDef, InstrDef, OpSetDef
from nodegen.testing.cases import Case, case_of
from nodegen.testing.compare import require_same
from nodegen.testing.data import filled
from nodegen.testing.draws import Drawer
from nodegen.testing.findings import Refusal
from nodegen.testing.running import Engine, compiled, results_of
from nodegen.testing.shrinking import examine
from nodegen_runtime.passes.backend import find_backend
from nodegen_toolkit.targets import Accelerator, partition
from nodegen_toolkit.targets.compiler.network.passes import COSTS
from nodegen_toolkit.targets.watching import DeviceWatch

_ATTEMPTS = 20
"""For each case. A device takes few of the calls that an op allows."""


def check_bytes(
    opset: OpSetDef, instr: InstrDef, cls: type[rt.Instruction], rng: Random, draws: int
) -> list[str]:
    """Run random calls of the ops that use an instruction, and return what was not checked.

    An encoding may give a kernel flatter operands than the IR has. Only the calls that reach the
    instruction show whether that matters.
    """
    users = [(case, Drawer(opset.name, case.node, rng)) for case in _users(opset, instr)]
    count = 0
    for user, drawer in islice(cycle(users), draws * _ATTEMPTS):
        if count < draws and (draft := drawer.draw(tries=_ATTEMPTS)) is not None:
            case = filled(case_of(opset.name, user.node, draft), rng)
            # A device may need some inputs to be constants.
            leaves = {name: each._replace(is_constant=True) for name, each in case.leaves.items()}
            case = rng.choice([case, replace(case, leaves=leaves)])
            engine = Engine(user.backend or user.node.backend or instr.backend)
            count += examine("running its bytes", partial(_same_from_bytes, engine, cls), case)
    return ["what its bytes compute: no random call used it"] if users and not count else []


def _users(opset: OpSetDef, instr: InstrDef) -> list[CaseDef]:
    """The instruction's own IRGen cases, or else those of its device, since any may emit it."""
    cases = [case for each in lineage([opset]) for case in each.cases]
    cases = [case for case in cases if case.node.method and not case.node.unique]
    own = [case for case in cases if case.instr and case.instr.name == instr.name]
    written = [case for case in opset.cases if case.function and case in cases]
    return own or [*written, *(case for case in cases if case.is_on_device)]


def _same_from_bytes(engine: Engine, cls: type[rt.Instruction], case: Case) -> None:
    """Raise a Fault if the results change when `cls` runs from its bytes."""
    function = case.function()
    try:
        expected = engine(case)
        watch = DeviceWatch(find_backend(function, engine.backend), {cls})
        program = compiled(function, watch.backend)
    except rt.NodegenError as error:
        raise Refusal(str(error)) from error
    found = results_of(program, case)
    if cls not in watch.encoded:
        raise Refusal("the call does not use the instruction")
    sides = ("from the bytes, whose `encoding` gives the kernel its shapes", "from the IR")
    require_same(found, expected, sides, case, engine)


def uses_device(backend: str, case: Case) -> bool:
    """False if the backend is an accelerator that leaves the whole case to its host."""
    function = case.function()
    found = find_backend(function, backend)
    if not isinstance(found, Accelerator):
        return True
    # The cases are too small to pay, but they run on the device when they are not optimized.
    return bool(partition(function, found, skip=[COSTS] if found._machine(function) else []).device)
