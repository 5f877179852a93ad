"""Follows the registers through a stream, to tell each instruction what it finds in them."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.meanings import Input, Meaning, Setting, inputs_in
from nodegen_toolkit.targets.simulation.evaluation import Evaluation, RowFault
from nodegen_toolkit.targets.stream import Batch, Stream

_Cell: TypeAlias = tuple[str, int]
"""A register's name, and an index into it."""


class Inputs:
    """The inputs of all the instructions that have `meanings`, which are given by kind.

    Raises StreamError if a register cannot be set.
    """

    def __init__(self, stream: Stream, meanings: Mapping[int, Meaning]) -> None:
        self._stream, self._meanings = stream, meanings
        self._writes: defaultdict[_Cell, list[tuple[Array, Array]]] = defaultdict(list)
        """The numbers of the instructions that set a register, and their values, in batches."""
        self._columns: dict[tuple[int, Input], Array] = {}
        chained: dict[int, list[Setting]] = {}
        for kind, meaning in meanings.items():
            inputs = inputs_in(*(term for each in meaning.settings for term in each[1:]))
            if all(meaning.inputs[each.detail].source == "field" for each in inputs):
                for setting in meaning.settings:
                    self._set_at_once(kind, setting, inputs)
            else:
                chained[kind] = meaning.settings
        if chained:
            self._set_in_turn(chained)

    def column(self, kind: int, term: Term) -> Array:
        """The value of an input in each instruction of a kind."""
        batch, given = self._stream.batches[kind], self._meanings[kind].inputs[term.detail]
        if given.source == "field":
            return batch.column(given.name)
        if (kind, given) not in self._columns:
            values, is_set = self._found(batch, (given.name, given.cell))
            self._columns[kind, given._replace(source="register")] = values
            self._columns[kind, given._replace(source="is_set")] = is_set
        return self._columns[kind, given].astype(term.dtype, copy=False)

    def settings(self) -> dict[int, dict[_Cell, float]]:
        """For each instruction that sets registers, by its number, their new values."""
        found = defaultdict[int, dict[_Cell, float]](dict)
        for cell in sorted(self._writes):
            numbers, values = self._history(cell)
            for number, value in zip(numbers[1:].tolist(), values[1:].tolist(), strict=True):
                found[number][cell] = value
        return found

    def evaluation(self, kind: int, inputs: list[Term]) -> Evaluation:
        """An evaluation whose rows are the instructions of a kind."""
        rows = len(self._stream.batches[kind].numbers)
        return Evaluation.of(rows, {each: self.column(kind, each) for each in inputs})

    def _found(self, batch: Batch, cell: _Cell) -> tuple[Array, Array]:
        """What the instructions of a batch find in a register, and whether that has been set."""
        numbers, values = self._history(cell)
        latest = np.searchsorted(numbers, batch.numbers) - 1
        return values[latest], latest > 0

    def _history(self, cell: _Cell) -> tuple[Array, Array]:
        """The instructions that set a register and their values, in order after a 0 at -1."""
        writes = self._writes[cell]
        if len(writes) != 1 or writes[0][0][0] >= 0:
            start = np.array([-1]), np.array([0])
            numbers, values = map(np.concatenate, zip(start, *writes, strict=True))
            order = np.argsort(numbers, kind="stable")[len(numbers) - (numbers >= 0).sum() - 1 :]
            writes[:] = [(numbers[order], values[order])]
        return writes[0]

    def _set_at_once(self, kind: int, setting: Setting, inputs: list[Term]) -> None:
        numbers, evaluation = self._stream.batches[kind].numbers, self.evaluation(kind, inputs)
        try:
            cells, values = evaluation.value(setting.cell), evaluation.value(setting.value)
        except RowFault as fault:
            raise self._stream.error(numbers[fault.row], fault.problem) from None
        values = np.broadcast_to(values, numbers.shape)
        for cell in np.unique(cells).tolist():
            rows = cells == cell if cells.ndim else slice(None)
            self._writes[setting.register, cell].append((numbers[rows], values[rows]))

    def _set_in_turn(self, chained: Mapping[int, list[Setting]]) -> None:
        """Carry out the settings of the kinds that read registers for them, one by one."""
        stream = self._stream
        written: defaultdict[_Cell, list[tuple[int, Any]]] = defaultdict(list)
        for number in np.flatnonzero(np.isin(stream.kinds, list(chained))).tolist():
            kind = int(stream.kinds[number])
            evaluation = Evaluation.of(1, {}, fetch=partial(self._one, kind, number, written))
            try:
                found = [(e.register, *map(evaluation.value, e[1:])) for e in chained[kind]]
            except RowFault as fault:
                raise stream.error(number, fault.problem) from None
            for name, cell, value in found:
                written[name, int(cell)].append((number, value))
        for place, pairs in written.items():
            if pairs:
                numbers, values = zip(*pairs, strict=True)
                self._writes[place].append((np.array(numbers), np.array(values)))

    def _one(
        self, kind: int, number: int, written: Mapping[_Cell, list[tuple[int, Any]]], term: Term
    ) -> Any:
        """An input of one instruction, given what those before it have `written` in turn."""
        batch, given = self._stream.batches[kind], self._meanings[kind].inputs[term.detail]
        if given.source == "field":
            return batch.column(given.name)[batch.numbers.searchsorted(number)]
        numbers, values = self._history((given.name, given.cell))
        latest = numbers.searchsorted(number) - 1
        candidates = [(numbers[latest], values[latest]), *written[given.name, given.cell][-1:]]
        setter, value = max(candidates, key=lambda pair: pair[0])
        return setter >= 0 if given.source == "is_set" else value
