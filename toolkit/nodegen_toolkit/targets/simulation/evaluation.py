"""Works out the terms of a meaning in NumPy, for many rows at once.

A row is an instruction, or a turn of one instruction's loops.
"""

from collections.abc import Callable, Mapping
from copy import copy
from typing import Any, TypeAlias

import numpy as np

from nodegen_runtime.elements.running import Block, Run, Span
from nodegen_runtime.formulas.terms import Nest, Term, Terms
from nodegen_runtime.tensor import Array, DType

_ROWS = Terms().counter("rows", Terms().constant(0))
_NO_NEST = Nest(0, (), (), _ROWS)
_LARGE = 1 << 30


class RowFault(Exception):
    """Something is wrong in a `row`. `problem` says what, and is empty if it only has to wait."""

    def __init__(self, row: int, problem: str = "") -> None:
        super().__init__(problem)
        self.row, self.problem = row, problem


def first_marked(marks: Array, values: Any) -> tuple[int, Any]:
    """The first row in which anything is marked, and its first marked value.

    Rows lie along the last axis.
    """
    marks, values = np.broadcast_arrays(np.atleast_1d(marks), values)
    row = int(np.nonzero(marks)[-1].min())
    return row, values[..., row][marks[..., row]].flat[0]


Reader: TypeAlias = Callable[[Term, Array, Any], Array]
"""Called with a load, its addresses, and marks for those that the formula really reaches."""


class _Rows(Run):
    """What all blocks of an evaluation share."""

    read: Reader
    fetch: Callable[[Term], Any]


_BLANK = _Rows(_NO_NEST, [], _LARGE)


class Evaluation(Block):
    """The values of terms in some rows. Raises RowFault where a "require" fails."""

    _run: _Rows

    @staticmethod
    def of(rows: int, known: Mapping[Term, Any], **hooks: Callable[..., Any]) -> "Evaluation":
        """`known` has inputs and counters, each as a number or with an element for each row.

        Terms with loads need the hook `read`. The hook `fetch` gives any other input.
        """
        block = Evaluation(copy(_BLANK) if hooks else _BLANK)
        vars(block._run).update(hooks)
        block._spans = {_ROWS: Span(0, rows, 0)}
        block._values.update(known)
        return block

    def _work_out(self, term: Term) -> Any:
        if term.kind == "input":
            return np.array(self._run.fetch(term), term.dtype)
        if term.kind != "require":
            return super()._work_out(term)
        holds, value = map(self.value, term.arguments)
        if not holds.all() and (is_wrong := self._active(~holds)).any():
            row, wrong = first_marked(is_wrong, value)
            raise RowFault(row, term.detail.replace("{}", str(wrong)))
        return value

    def _load(self, term: Term) -> Any:
        return self._run.read(term, self.value(term.arguments[0]), self._active(np.True_))

    def _total_dtype(self, reduction: Term) -> DType:
        return reduction.dtype
