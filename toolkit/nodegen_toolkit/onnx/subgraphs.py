"""How the converter of an op with a subgraph has the importer build that subgraph."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias, TypeVar

from onnx import GraphProto

from nodegen_runtime import ModelError, Value
from nodegen_runtime.sizes.recording import Building
from nodegen_toolkit.onnx.operator import Operator
from nodegen_toolkit.onnx.outlining import Outline
from nodegen_toolkit.onnx.problems import Problems
from nodegen_toolkit.onnx.sequences import Operand

T = TypeVar("T")


class Subgraph(NamedTuple):
    """A request to import `graph` on `inputs`, which the importer answers with its outputs.

    With a `trial`, the problems go there and are not reported, and the answer may be an empty list.
    `replace` gives what the graph is to read in place of each value from outside.
    """

    graph: GraphProto
    inputs: Sequence[Operand]
    trial: Problems | None = None
    replace: Callable[[Value], Value] | None = None


Inlining: TypeAlias = Generator[Subgraph, list[Any], list[Any]]
"""Yields subgraphs, is sent the outputs of each, and returns the op's own."""


Attempt: TypeAlias = Callable[[Mapping[str, int], Problems], Generator[Subgraph, list[Any], T]]
"""Builds a subgraph with some examples of Dims. If it fails, it notes why and leaves no node."""


def searched(
    op: Operator, attempt: Attempt[T], *, may_search: bool = True
) -> Generator[Subgraph, list[Any], tuple[T, Problems]]:
    """Make attempts with other examples while a subgraph refuses its sizes.

    Gives the result of the last attempt, and if that failed, the problems of the first.
    """
    first: Problems | None = None
    with op.finder.searching() as (guesses, start_again):
        while True:
            trial = Problems(is_trial=True)
            result = yield from attempt(guesses.examples, trial)
            if not trial.refusal:
                return result, trial
            first = first or trial
            start_again()
            if not (may_search and guesses.revise(trial.refusal)):
                return result, first


def outlined(
    op: Operator, outline: Outline, subgraph: Subgraph, step: Value | None = None
) -> Inlining:
    """Build a subgraph that is to become the function of `outline`. It has to be a trial."""
    assert subgraph.trial is not None
    random_state = op.random.state
    replace = partial(_stand_in, op, outline) if outline.examples else None
    with op.finder.in_subgraph(step):
        results = yield subgraph._replace(replace=replace)
    if op.random.state is not random_state:
        op.random.state = random_state
        with subgraph.trial.noting("subgraph", subgraph.graph.name):
            raise ModelError("a random op in a subgraph that is not inlined is not supported")
    return [] if subgraph.trial else results


def _stand_in(op: Operator, outline: Outline, value: Value) -> Value:
    """What a subgraph with examples of its own reads in place of a value from outside."""
    if op.is_constant(value):
        return value
    with Building() as recording:
        sizes = op.known_sizes(value, compares=True)
    if sizes is None or recording.guards:
        return outline.stand_in(value)
    return op.of_sizes([outline.own_size(size) for size in sizes.flat], value.shape, value.dtype)


def open_sizes(types: Sequence[tuple[Any, tuple[Any, ...]]]) -> list[str]:
    """A name for each size that only a run can tell."""
    return ["size" for _, shape in types for size in shape if size is None]


def tensors(operands: Sequence[Operand]) -> list[Value]:
    """The operands, which must not be sequences."""
    values = [each for each in operands if isinstance(each, Value)]
    if len(values) < len(operands):
        raise ModelError("a sequence is not supported here")
    return values
