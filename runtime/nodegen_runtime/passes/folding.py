"""Constant folding: computes values at compile time, with the interpreter's own kernels."""

from collections.abc import Sequence

import numpy as np

from nodegen_runtime.errors import CompileError, NodegenError
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.execution.frame import Binder, Frame, failure
from nodegen_runtime.graph.copying import dims_of, extract, inputs_of
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.graph.storage import ConstantNode
from nodegen_runtime.ir.alias import is_whole, root_of
from nodegen_runtime.ir.arena import plan_memories
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.memory import CopyInst
from nodegen_runtime.opsets.irgen import IRGen, cases_for
from nodegen_runtime.passes.backend import Backend
from nodegen_runtime.passes.lowering import lower
from nodegen_runtime.passes.memory import MEMORY_PASSES, place_declarations
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import FLOAT, Array

_LEAST_NORMAL = {"float16": 2.0**-14, "float64": 2.0**-1022}
_FOLD_ALWAYS = 1024
"""Folding may make a constant larger than its inputs only up to this many elements."""
_FOLD_VECTORS = 65536
"""The same for a vector, such as a zero point for each channel, which rules want to see."""


def is_worth_folding(node: Node) -> bool:
    if dims_in([*node.members.values(), *(value.shape for value in node.results)]):
        return False
    given = sum(value.size for value in node.inputs)
    return all(value.size <= max(given, _most_folded(value)) for value in node.results)


def _most_folded(value: Value) -> int:
    """How many elements a constant in the place of `value` may have."""
    if value.size not in value.shape:
        return _FOLD_ALWAYS
    # The zero points of a tensor's rows are never larger than that tensor, however many they are.
    readers = value.uses if value.dtype.itemsize == 1 else ()
    tensors = [each for user in readers for each in user.inputs if each.ndim > value.ndim]
    return max([_FOLD_VECTORS, *(example_of(each.size) for each in tensors)])


def evaluate(values: Sequence[Value]) -> list[Array]:
    """Compute values that depend on constants alone, and return an array for each.

    It uses the interpreter's kernels. An array may share a constant's memory. Raises CompileError
    if a value depends on a placeholder or on a size that varies.
    """
    if not isinstance(values, Sequence) or not all(isinstance(v, Value) for v in values):
        raise CompileError(f"evaluate takes a list of values, found {values!r}")
    with np.errstate(all="ignore"):
        return _computed(values)


def _computed(values: Sequence[Value]) -> list[Array]:
    """`evaluate`, under the caller's handling of floating-point errors."""
    roots = [value.node for value in values]
    sources = [each for each in {root.parent: None for root in roots} if isinstance(each, Function)]
    nodes = [node for source in sources for node in source.ordered(roots)]
    if needed := inputs_of(nodes, values):
        raise CompileError(f"cannot evaluate what depends on the placeholder {needed[0].name!r}")
    work = extract(nodes, values)
    if dims := dims_of(work):
        raise CompileError(f"cannot evaluate what depends on the size {next(iter(dims))!r}")
    for node in work.nodes:
        node.rewire(node.inputs, None)
    cases = cases_for(work.opsets.values(), None)
    lower(work, lambda node: type(node) not in cases or bool(node._function_fields))
    ir = IRGen(work, cases).run(work.ordered(), Backend().generate)
    weights = list(ir.weights)
    for optimize in MEMORY_PASSES.values():
        optimize(ir)
    place_declarations(ir)
    arrays = _run(ir)
    # All this is garbage now, but its cycles would hold the payloads until a collection.
    for weight in weights:
        weight.payload = None
    for constant in work.module.constants.values():
        del constant.payload
    return [arrays[f"result {index}"] for index in range(len(values))]


def _run(ir: IRFunction) -> dict[str, Array]:
    body, outputs = ir.body, set(ir.placeholders)
    memory = Frame(body, plan_memories(ir), Binder(Executor(), {}, {}))
    constants = set(ir.constants)
    for inst, step in memory.steps:
        roots = [root_of(buffer) for buffer in inst.operands if is_whole(buffer)]
        is_copy = inst is body[-1] and type(inst) is CopyInst and len(roots) == 2
        if is_copy and roots[0] in outputs and roots[1] in constants:
            # A constant in another shape needs no copy.
            memory[roots[0]] = (
                memory[roots[1]].reshape(-1).view(roots[0].dtype).reshape(roots[0].shape)
            )
            continue
        try:
            step()
        except Exception as error:
            raise failure(inst, error) from error
    return {weight.placeholder: memory[weight] for weight in outputs}


def fold(node: Node) -> list[Array] | None:
    """The results of a node whose inputs are constants, or None to leave it for run time."""
    try:
        return evaluate(node.results)
    except NodegenError:
        # If it cannot run, it fails with its own name when the program does.
        return None


def leaves_range(built: Sequence[Node]) -> bool:
    """Whether folding some new nodes would overflow, or lose a tensor to underflow."""
    constant: set[Node] = set()
    values: list[Value] = []
    for node in built:
        sources = [value.node for value in node.inputs]
        is_known = all(type(source) is ConstantNode or source in constant for source in sources)
        if is_known and node._is_foldable and not dims_in(node.members.values()):
            constant.add(node)
            if not (node._is_exact or node.is_unique or node.has_side_effects):
                values += [v for v in node.results if v.dtype in FLOAT and is_worth_folding(node)]
    if not values:
        return False
    events: set[str] = set()
    try:
        with np.errstate(all="call", call=lambda event, flags: events.add(event)):
            arrays = _computed(values)
    except NodegenError:
        return False
    if "overflow" in events and any(np.isinf(array).any() for array in arrays):
        return True
    return "underflow" in events and any(_has_underflowed(array) for array in arrays if array.size)


def _has_underflowed(array: Array) -> bool:
    """Whether even the largest elements have underflowed, or in float16 those of some row.

    Small elements matter little beside large ones.
    """
    rows = len(array) if array.dtype == np.float16 and array.ndim > 1 else 1
    peaks = np.abs(array).reshape(rows, -1).max(axis=1).astype(np.float64)
    return bool((peaks < _LEAST_NORMAL.get(array.dtype.name, 2.0**-126)).any())
