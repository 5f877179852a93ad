"""The conditions on sizes that an export rests on, and how the model checks them when it runs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import nodegen_runtime as rt
from nodegen_ops import BroadcastNode
from nodegen_runtime.graph.copying import dims_of, extract, with_sizes
from nodegen_runtime.graph.signature import broadcast_shapes
from nodegen_runtime.sizes.guards import Building, Guard, Recording
from nodegen_runtime.sizes.holders import same
from nodegen_runtime.sizes.polynomials import Expression
from nodegen_runtime.sizes.size import example_of
from nodegen_runtime.tensor import Shape
from nodegen_toolkit.onnx.exporting.context import Context
from nodegen_toolkit.onnx.exporting.graph import Symbol, Unsupported
from nodegen_toolkit.onnx.exporting.sizes import SizedGraph

NEEDS_NUMBERS = "it can only be exported with sizes that do not vary"
_FAR = 4096
"""A guard is also tried at a size that lies so far above the example."""
_TESTS = {"==": "Equal", "!=": "Equal", ">=": "GreaterOrEqual", "<=": "LessOrEqual"}


def alone(node: rt.Node) -> rt.Function:
    """A function of just this node, with a placeholder for each input, and without a predicate."""
    return extract([node.clone(node.inputs)], inputs=node.inputs)


def rest_on(graph: SizedGraph, node: rt.Node, guards: Iterable[Guard]) -> None:
    """Have the model check some guards that a way to export a node has left.

    Raises Unsupported if one leaves a size just one value, though the node itself takes more.
    """
    for guard in guards:
        if guard not in graph.checks:
            if _fixes_a_size(guard) and guard not in guards_of(node):
                raise Unsupported(NEEDS_NUMBERS)
            graph.checks.append(guard)


@contextmanager
def recorded(graph: SizedGraph, node: rt.Node, *, minds_emptiness: bool = True) -> Iterator[None]:
    """A block on whose guards a node's export rests. New nodes leave theirs when exported."""
    with Building() as recording:
        yield
    rest_on(graph, node, [g for g in recording.guards if minds_emptiness or not _is_not_empty(g)])


def note_inputs(context: Context, inputs: Mapping[str, rt.TensorType]) -> None:
    """Read the sizes from a model's inputs, and check the axes that are expressions of Dims."""
    axes = [
        (Symbol(name, type.dtype), axis, size)
        for name, type in inputs.items()
        for axis, size in enumerate(type.shape)
        if isinstance(size, rt.Size)
    ]
    for tensor, axis, size in sorted(axes, key=lambda each: not isinstance(each[2], rt.Dim)):
        context.note_axis(tensor, axis, size)
        if not isinstance(size, rt.Dim):
            _check_axis(context, tensor, axis, size)


def note_node(context: Context, node: rt.Node, *, is_general: bool) -> None:
    """Check what an exported node requires of its sizes, where ONNX's ops may be more lenient.

    `is_general` says that the export holds whichever way the node's inference took.
    """
    guards = [guard for guard in guards_of(node) if guard not in context.checks]
    if guards and node.broadcasts:
        # ONNX's ops broadcast by the same rule as ours.
        broadcasting = _guards_of_broadcasting(node)
        guards = [guard for guard in guards if guard not in broadcasting]
    required = [guard for guard in guards if not is_general or _is_required(guard, node)]
    context.checks += required
    # Where the other guards break, the node is still right if its results keep their shapes.
    for value in node.results if len(required) < len(guards) else ():
        for axis, size in enumerate(value.shape):
            _check_axis(context, context[value], axis, size)


def guards_of(node: rt.Node, *, as_compiled: bool = False) -> list[Guard]:
    """The guards that a node's members and the types of its results were checked under.

    A compilation has more, since it also decides by the examples what broadcasts.
    """
    with Recording() if as_compiled else Building() as recording:
        type(node)(node.grouped_inputs, node.members)
        node.verify()
    return [*recording.guards, *recording.dropped]


def _guards_of_broadcasting(node: rt.Node) -> set[Guard]:
    """The guards from broadcasting a node's inputs, if that gives its result's shape."""
    shape: Shape | None = ()
    with Building() as recording:
        for value in node.inputs:
            shape = None if shape is None else broadcast_shapes(shape, value.shape)
    return set(recording.guards) if shape and same(shape, node.results[0].shape) else set()


def _is_required(guard: Guard, node: rt.Node) -> bool:
    """Whether a node refuses the sizes that break a guard. One that broadcasts a 1 does not."""
    if isinstance(node, BroadcastNode):
        return False
    function = alone(node)
    examples = {name: dim.example for name, dim in dims_of(function).items()}
    for name, dim in guard.size.dims.items():
        for size in (dim.min, max(dim.min, 1), min(dim.example + _FAR, dim.bounds[1])):
            with suppress(rt.GraphError):
                if not guard.holds(examples | {name: size}):
                    with_sizes(function, examples | {name: size})
                    return False
    return True


def _fixes_a_size(guard: Guard) -> bool:
    larger = {name: 2 * dim.example + 1 for name, dim in guard.size.dims.items()}
    return guard.relation == "==" and _is_rising(guard.size) and not guard.holds(larger)


def _is_rising(size: Expression) -> bool:
    return all(factor > 0 for atoms, factor in size.terms.items() if atoms)


def _is_not_empty(guard: Guard) -> bool:
    return guard.relation == "!=" and _is_rising(guard.size) and guard.size.bounds[0] == 0


def _guard_check(graph: SizedGraph, guard: Guard) -> Symbol:
    """A zero of int64[1], whose node fails unless the guard holds."""
    size, relation, number = guard.sides
    try:
        test = graph.op(_TESTS[relation], graph.size(size), number)
    except Unsupported as error:
        raise Unsupported(f"it is for sizes with {guard}, and {error}") from None
    is_wrong = test if relation == "!=" else graph.op("Not", test)
    return graph.zero_or_failure(is_wrong, f"the model is for sizes with {guard}")


def _check_axis(graph: SizedGraph, tensor: Symbol, axis: int, size: int) -> None:
    if isinstance(size, rt.Size) and graph.can_work_out(size):
        is_right = graph.op("Equal", graph.length(tensor, axis), graph.size(size))
        message = f"axis {axis} of {tensor.name} must have the size {size}"
        graph.checks.append(graph.zero_or_failure(graph.op("Not", is_right), message))


def checked(context: Context, values: Sequence[rt.Value]) -> list[Symbol]:
    """A function's results, of which one depends on all the checks so that those have to run.

    It is the smallest, since a runtime may copy it.
    """
    tensors = [context[value] for value in values]
    checks = dict.fromkeys(context.checks)
    if checks and tensors:
        context.label = "checks"
        place = min(range(len(values)), key=lambda each: example_of(values[each].size))
        zeros = [
            each if isinstance(each, Symbol) else _guard_check(context, each) for each in checks
        ]
        tensors[place] = context.after(zeros, tensors[place])
    return tensors
