"""The gradients of If and Scan, which call the gradients of their functions in the same way."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from nodegen_ops import GraphBuilder, IfNode, ScanNode
from nodegen_runtime import Body, Function, Module, Node, TensorType, Value
from nodegen_runtime.sizes.guards import Building
from nodegen_runtime.tensor import FLOAT

Pairs: TypeAlias = Sequence[tuple[Value, Value]]
"""Values with their gradients."""
PullBack: TypeAlias = Callable[[Function, Pairs, Sequence[Value]], list[Value]]
Grads: TypeAlias = Sequence[Value | None]


def _body(
    name: str, groups: Sequence[Sequence[TensorType]], build: Callable[..., Sequence[Value]]
) -> Body:
    """Make a function for an If or a Scan to call.

    `build` gets a builder and a list of parameters for each group of types, and returns the
    results.
    """
    g = GraphBuilder(Module().create_function(name))
    parameters = [
        [g.placeholder(f"input{group}_{place}", *type) for place, type in enumerate(types)]
        for group, types in enumerate(groups)
    ]
    with Building() as recording:
        for place, value in enumerate(build(g, *parameters)):
            g.save(f"output{place}", value)
    g.function.guards.update(recording.guards)
    return Body(g.function)


def _types(values: Sequence[Value]) -> list[TensorType]:
    return [value.type for value in values]


def _item_types(values: Sequence[Value]) -> list[TensorType]:
    return [TensorType(value.dtype, value.shape[1:]) for value in values]


def _picked(items: Sequence[Any], places: Sequence[int]) -> list[Any]:
    return [items[place] for place in places]


def _places(values: Sequence[Value], wanted: Sequence[Value]) -> list[int]:
    return [place for place, value in enumerate(values) if value in wanted]


def _of_branch(
    g: GraphBuilder, node: IfNode, grads: Grads, wanted: Sequence[Value], pull_back: PullBack
) -> Pairs:
    """An If on the same condition, whose branches are the gradients of the original ones."""
    seeded = [place for place, grad in enumerate(grads) if grad]
    given, places = _picked(grads, seeded), _places(node.arguments, wanted)

    def backward(body: Body) -> Body:
        def build(g: GraphBuilder, arguments: list[Value], seeds: list[Value]) -> list[Value]:
            results = _picked(body.inlined(g.function, arguments), seeded)
            pairs = list(zip(results, seeds, strict=True))
            return pull_back(g.function, pairs, _picked(arguments, places))

        return _body(f"{body.function.name}_grad", [_types(node.arguments), _types(given)], build)

    found = g.branch(
        node.condition,
        [*node.arguments, *given],
        then_branch=backward(node.then_branch),
        else_branch=backward(node.else_branch),
    )
    return list(zip(_picked(node.arguments, places), found, strict=True))


def _states_before_each_step(g: GraphBuilder, node: ScanNode) -> Sequence[Value]:
    """Run the Scan again, to collect the state that each step started from."""

    def build(g: GraphBuilder, state: list[Value], *others: list[Value]) -> list[Value]:
        results = node.body.inlined(g.function, [*state, *others[0], *others[1]])
        return [*results[: len(state)], *state]

    if not node.state:
        return []
    groups = [_types(node.state), _item_types(node.sequences), _types(node.arguments)]
    body = _body(f"{node.body.function.name}_states", groups, build)
    return g.scan(node.sequences, node.state, node.arguments, body=body)[len(node.state) :]


def _of_scan(
    g: GraphBuilder, node: ScanNode, grads: Grads, wanted: Sequence[Value], pull_back: PullBack
) -> Pairs:
    """A Scan from the last step to the first. It carries the state's and arguments' gradients."""
    carried = [place for place, value in enumerate(node.state) if value.dtype in FLOAT]
    collected = [place for place in range(len(node.state), len(grads)) if grads[place]]
    summed, scanned = _places(node.arguments, wanted), _places(node.sequences, wanted)

    def build(
        g: GraphBuilder,
        carried_grads: list[Value],
        sums: list[Value],
        state: list[Value],
        items: list[Value],
        collected_grads: list[Value],
        arguments: list[Value],
    ) -> list[Value]:
        results = node.body.inlined(g.function, [*state, *items, *arguments])
        seeds = zip(
            _picked(results, carried + collected), carried_grads + collected_grads, strict=True
        )
        sources = _picked(state, carried) + _picked(arguments, summed) + _picked(items, scanned)
        found = pull_back(g.function, list(seeds), sources)
        for place, total in enumerate(sums, len(carried)):
            found[place] = g.add(total, found[place])
        return found

    def zeros(like: Value) -> Value:
        return g.splat(like.shape, 0, like.dtype)

    last = [grads[place] or zeros(node.state[place]) for place in carried]
    sums = [zeros(value) for value in _picked(node.arguments, summed)]
    sequences = [_states_before_each_step(g, node), node.sequences, _picked(grads, collected)]
    groups = [_types(last), _types(sums), *map(_item_types, sequences), _types(node.arguments)]
    found = g.scan(
        [g.flip(value, [0]) for group in sequences for value in group],
        [*last, *sums],
        node.arguments,
        body=_body(f"{node.body.function.name}_grad", groups, build),
    )
    count = len(last) + len(sums)
    in_order = [*found[:count], *(g.flip(value, [0]) for value in found[count:])]
    sources = _picked(node.state, carried) + _picked(node.arguments, summed)
    pairs = zip(sources + _picked(node.sequences, scanned), in_order, strict=True)
    return [(value, grad) for value, grad in pairs if value in wanted]


CALLING: dict[type[Node], Callable[..., Pairs]] = {IfNode: _of_branch, ScanNode: _of_scan}
