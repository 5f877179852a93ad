"""The names and layouts in the pickles of earlier releases, and what each of them becomes.

No other code knows them. `nodegen_runtime.pickling` has the form that they are given.
"""

import pickle
import re
from collections.abc import Callable
from typing import Any

import nodegen_runtime
from nodegen.upgrading import c_formulas
from nodegen.upgrading.inert import Call, Name, Pickle

_RESTORE = Name("nodegen_runtime.pickling", "restore")
_RESTORED = {
    # The first release
    "nodegen_runtime.backends.backend.Backend": "Backend",
    "nodegen_runtime.backends.bindings.Bindings": "Bindings",
    "nodegen_runtime.c_backend.backend.CBackend": "CBackend",
    "nodegen_runtime.graph.function._function_of": "function",
    "nodegen_runtime.graph.opset._import_opset": "op set",
    # The second release
    "nodegen_runtime.execution.bindings.Bindings": "Bindings",
    "nodegen_runtime.graph.module._function_of": "function",
    "nodegen_runtime.opsets.opset._import_opset": "op set",
    "nodegen_runtime.passes.backend.Backend": "Backend",
    "nodegen_runtime.passes.job.compile_again": "lowered program",
    "nodegen_runtime.passes.job.compile_varying_again": "program",
    "nodegen_runtime.sizes.size.Guard": "guard",
    "nodegen_runtime.sizes.size._dim": "dim",
    "nodegen_runtime.sizes.size._sum_of_products": "sum",
    "nodegen_runtime.sizes.size.larger": "max",
    "nodegen_runtime.sizes.size.smaller": "min",
    "nodegen_toolkit.c_backend.backend.CBackend": "CBackend",
    # Both
    "nodegen_runtime.graph.module.Module": "Module",
    "nodegen_runtime.tensor.TensorType": "type",
}
"""For each old class or function, what `restore` makes from the same arguments and state."""


def upgrade(stored: Pickle) -> bool:
    """Give a pickle today's form, in place. Returns whether it had anything of an older one."""
    is_changed = False
    for call in stored.calls:
        _as_plain_call(call)
    for call in stored.calls:
        path = str(call.function)
        if path in _RESTORED:
            _restored(call, _RESTORED[path], *call.arguments)
        elif path in _CONVERTERS:
            _CONVERTERS[path](call)
        else:
            continue
        is_changed = True
    for name in stored.names:
        module = _public_module(name)
        is_changed |= module != name.module
        name.module = module
    return is_changed


def _as_plain_call(call: Call) -> None:
    """Turn the way in which protocols 0 and 1 make one of nodegen's objects into a plain call."""
    if str(call.function) in ("copy_reg._reconstructor", "copyreg._reconstructor"):
        cls, _, items = call.arguments
        if str(cls) in _RESTORED | _CONVERTERS or c_formulas.is_part(cls):
            call.function, call.arguments = cls, items or ()


def _restored(call: Call, what: str, *fields: Any) -> None:
    call.opcode, call.function, call.arguments = pickle.REDUCE, _RESTORE, (what, *fields)
    if what == "Module":
        for _, _, rows, *_ in call.state[2]:
            for op, _, _, _, _, members, *_ in rows:
                c_formulas.upgrade_strings(op, members)


def _first_program(call: Call) -> None:
    _restored(call, "lowered program", *call.arguments, ())


def _body(call: Call) -> None:
    state, call.changes = call.state, []
    outer_sizes = dict(zip(state["_outer_names"], state["sizes"], strict=True))
    _restored(call, "body", state["function"], outer_sizes)


def _inference(call: Call) -> None:
    op, types, groups, members = call.arguments
    _restored(call, "inference", op, types, groups, dict(members))


def _computed_size(call: Call) -> None:
    """Its function was `partial(_inferred_size, inference.types_at, result, axis)`."""
    function, dims = call.arguments
    method, result, axis = function.state[1]
    _restored(call, "inferred size", method.arguments[0], result, axis, dims)


def _pass(call: Call) -> None:
    """A pass that a user's backend keeps. It had its arguments as attributes."""
    state = call.state
    if "apply" not in state:
        call.opcode = pickle.REDUCE
        call.arguments = state["name"], state["run"] if "run" in state else state["alone"]
        call.changes = [(pickle.BUILD, ({"required": state["required"]},))]


def _scalar_program(call: Call) -> None:
    data, call.changes = c_formulas.data_of(call), []
    call.opcode, call.function, call.arguments = pickle.REDUCE, Name("builtins", "list"), (data,)


_CONVERTERS: dict[str, Callable[[Call], None]] = {
    "nodegen_c_reference.scalar.ScalarProgram": _scalar_program,
    "nodegen_runtime.backends.pipeline._generate": _first_program,
    "nodegen_runtime.graph.body.Body": _body,
    "nodegen_runtime.graph.inference.InferenceInputs": _inference,
    "nodegen_runtime.passes.kinds.GraphPass": _pass,
    "nodegen_runtime.passes.kinds.IRPass": _pass,
    "nodegen_runtime.passes.kinds.RuleStage": _pass,
    "nodegen_runtime.sizes.size.computed_size": _computed_size,
}
"""The old classes and functions whose arguments or state have changed."""


def _public_module(name: Name) -> str:
    """The module in which the manual shows a class or a function, which stays where it is."""
    if name.module == c_formulas.FIRST_MODULE:
        return "nodegen_c_ops"
    family = re.fullmatch(r"(.+)\.families\.\w+", name.module)
    if family and name.name.endswith(("Node", "Inst")):
        return family[1]
    if name.module.startswith(("nodegen_runtime.c_backend.", "nodegen_toolkit.c_backend.")):
        return "nodegen_toolkit.c_backend" if name.name == "CBackend" else name.module
    if name.module.startswith("nodegen_runtime.") and name.name in dir(nodegen_runtime):
        return "nodegen_runtime"
    return name.module
