"""The order that the hardware keeps among instructions: that of queues, tokens and the launch.

Whatever an instruction waits for is said in one way: for each unit, how many of that unit's
instructions must have finished. An array of such counts has a row for each unit, and a column for
each instruction.
"""

import numpy as np

from nodegen_runtime.tensor import Array
from nodegen_toolkit.targets.errors import StreamError
from nodegen_toolkit.targets.instruction_set import InstructionSet
from nodegen_toolkit.targets.stream import Stream


class Queues:
    """The instructions of a segment by unit, given the number of each one's unit in `runs_on`.

    Those without a unit have the number after the last unit's.
    """

    def __init__(self, isa: InstructionSet, runs_on: Array) -> None:
        self.units, self.runs_on = isa.units, runs_on
        self.members = [np.flatnonzero(runs_on == unit) for unit in range(len(isa.units) + 1)]
        """The numbers of each unit's instructions."""
        self.positions = np.empty(len(runs_on), np.int32)
        """The place of each instruction in its unit's queue, counted from 1."""
        for members in self.members:
            self.positions[members] = np.arange(1, len(members) + 1)

    def no_waits(self) -> Array:
        return np.zeros((len(self.units), len(self.runs_on)), np.int32)

    def waits_for_room(self) -> Array:
        """What the depths of the queues make instructions wait for, which are issued in order."""
        waits = self.no_waits()
        for number, unit in enumerate(self.units):
            if unit.queue:
                waits[number] = np.maximum(np.cumsum(self.runs_on == number) - unit.queue, 0)
        return waits


class Ordering:
    """What each instruction of a stream waits for, whatever data it touches.

    Raises StreamError if a token never comes, or if the segment does not end as it must.
    """

    def __init__(self, isa: InstructionSet, stream: Stream, queues: Queues) -> None:
        self._stream, self._queues = stream, queues
        self.has_tokens = any(unit.signals for unit in isa.units)
        """If not, the hardware interlocks: an instruction waits for those whose data it needs."""
        self.waits = queues.waits_for_room()
        self.order = np.arange(len(stream))
        """The instructions in an order in which each comes after all that it waits for."""
        has_end = self._check_end(isa)
        if self.has_tokens:
            pops_early = self._add_tokens()
            self._finished = self._closure()
            if pops_early:
                self._check_no_cycle()
                self._sort()
        if has_end:
            self._wait_for_all()

    def _check_end(self, isa: InstructionSet) -> bool:
        last, stream = isa.device and isa.device.ends_with, self._stream
        if not last:
            return False
        batch = stream.batches.get(list(isa.encodings).index(last))
        if batch is None:
            where = f"after {stream.describe(len(stream) - 1)}" if len(stream) else "in no code"
            raise StreamError(f"each segment must end with {last.kind}, but there is none {where}")
        if batch.numbers[0] != len(stream) - 1:
            raise stream.error(batch.numbers[0], "it ends the segment, but more code follows")
        return True

    def _wait_for_all(self) -> None:
        """The last instruction comes after all others, which its tokens must ensure."""
        queues, last = self._queues, len(self._stream) - 1
        for number, unit in enumerate(queues.units):
            count = len(queues.members[number])
            if number == queues.runs_on[last]:
                continue
            if self.has_tokens and self._finished[number, last] < count:
                other = self._stream.describe(queues.members[number][-1])
                problem = f"it ends the segment, but no token makes it wait for {other}"
                raise self._stream.error(last, f"{problem} on the unit {unit.name}")
            self.waits[number, last] = count

    def _with_bit(self, unit: int, field: str) -> Array:
        """The numbers of a unit's instructions in which a token's field is set."""
        found = [np.empty(0, np.int64)]
        for batch in self._stream.batches.values():
            is_own = self._queues.runs_on[batch.numbers[0]] == unit
            if is_own and any(each.name == field for each in batch.encoding.fields):
                found.append(batch.numbers[batch.column(field) != 0])
        return np.sort(np.concatenate(found))

    def _add_tokens(self) -> bool:
        """Give each pop the other unit's next token. Returns whether any stands before its push."""
        units, starved, pops_early = self._queues.units, [], False
        names = [unit.name for unit in units]
        for receiver, unit in enumerate(units):
            for name, field in unit.awaits.items():
                sender = names.index(name)
                pops = self._with_bit(receiver, field)
                pushes = self._with_bit(sender, units[sender].signals[unit.name])[: len(pops)]
                served = pops[: len(pushes)]
                needed = np.maximum(self.waits[sender, served], self._queues.positions[pushes])
                self.waits[sender, served] = needed
                pops_early |= bool((served < pushes).any())
                if len(pops) > len(pushes):
                    sent = f"{name} sends {unit.name} only {len(pushes)}"
                    starved.append((pops[len(pushes)], f"its {field} waits for ever, since {sent}"))
        if starved:
            number, problem = min(starved)
            raise self._stream.error(number, f"{problem} of the tokens that it pops")
        return pops_early

    def _closure(self) -> Array:
        """All that has finished when an instruction starts, also by way of other instructions.

        A chain of waits need pass each unit only once, so that many rounds are enough.
        """
        members, finished = self._queues.members, self.waits.copy()
        for _ in self._queues.units:
            for own in members:
                finished[:, own] = np.maximum.accumulate(finished[:, own], axis=1)
            before = finished.copy()
            for unit, counts in enumerate(before):
                if len(members[unit]):
                    theirs = before[:, members[unit][counts - 1]] * (counts > 0)
                    np.maximum(finished, theirs, out=finished)
            if np.array_equal(before, finished):
                break
        return finished

    def _check_no_cycle(self) -> None:
        queues = self._queues
        is_stuck = self._finished[queues.runs_on, self.order] >= queues.positions
        if is_stuck.any():
            number = int(is_stuck.argmax())
            waits = enumerate(self.waits[:, number])
            sender = max(queues.members[unit][count - 1] for unit, count in waits if count)
            problem = f"it waits for ever for the token of {self._stream.describe(sender)}"
            raise self._stream.error(number, f"{problem}, which cannot start before it has ended")

    def _sort(self) -> None:
        """Keep to the order of the code, except where a pop stands before its push."""
        queues, latest = self._queues, self.order.copy()
        for members, counts in zip(queues.members, self._finished, strict=False):
            if len(members):
                np.maximum(latest, members[counts - 1] * (counts > 0), out=latest)
        counts = self._finished.copy()
        counts[queues.runs_on, self.order] = queues.positions
        self.order = np.lexsort((counts.sum(axis=0), latest))

    def check_races(self, needs: Array, memories: Array, names: list[str]) -> None:
        """Raise StreamError if tokens do not order an instruction after one that it `needs`.

        `memories` has the place in `names` of the memory in which the two meet.
        """
        if not self.has_tokens:
            return
        is_race = needs > self._finished
        is_race[self._queues.runs_on, np.arange(len(self.order))] = False
        if is_race.any():
            number = self.order[is_race[:, self.order].max(axis=0).argmax()]
            unit = is_race[:, number].argmax()
            other = self._stream.describe(self._queues.members[unit][needs[unit, number] - 1])
            problem = f"it is in a race with {other} in {names[memories[unit, number]]}"
            raise self._stream.error(number, f"{problem}, since no token orders the two")
