"""Searches the styles and the sizes of tiles for the fewest cycles, and then the least traffic.

It descends on the estimate, by one choice of the style or by the sizes of one or two axes. Then it
times the best few statement by statement.
"""

from __future__ import annotations

import math
import operator
from bisect import bisect_left
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import combinations, product
from typing import NamedTuple, TypeAlias

from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.scheduling.estimates import Estimate, Schedule, estimates
from nodegen_toolkit.targets.compiler.scheduling.parts import part_of
from nodegen_toolkit.targets.compiler.scheduling.sizing import Sizing
from nodegen_toolkit.targets.compiler.scheduling.statements import Statements
from nodegen_toolkit.targets.compiler.scheduling.styles import Style, Styles
from nodegen_toolkit.targets.compiler.scheduling.tiles import Options, Sizes, Tiling
from nodegen_toolkit.targets.stream import MOST_INSTRUCTIONS
from nodegen_toolkit.targets.tiling import MOST_TILES, tile_sizes

_Score: TypeAlias = tuple[float, float]
"""How far a choice is from being possible, which is 0 if it is, and then its cost."""
_SLACK = 1.01
"""Of the schedules whose cycles are within this factor of the best, the leanest is taken."""
_TRAFFIC_WEIGHT = 0.03
"""In the descent, reading 1% less is worth this many percent of the cycles."""
_HIDDEN_WEIGHT = 0.02
"""Work that overlaps other work still counts this much, so that transfers stay few and long."""
_RELAYING_FACTOR = 1.003
"""Each tensor that does not lie as on the host counts as this factor, even where that is free."""
_NO_LOSS = 0.01
"""A layer whose tensors lie otherwise keeps its schedule, unless that then costs so much more."""
_LEAST_GAIN, _HANDICAP = 0.002, 0.35
"""A blocking is searched in full if it costs a little less at the sizes of the best so far. Those
may suit other blocks or main axes badly, which gives them a handicap."""
_LEAST_STEP = 0.001
_HOPELESS = 2
"""It is not even tried if its reduction alone takes this many times as long as that."""
_OUTCLASSED = 0.05
"""A choice is not estimated in full if part of its work costs this much more than a rival does."""
_IMPOSSIBLE: _Score = math.inf, math.inf
_TIMED, _TRIED, _TIMED_STATEMENTS, _FEW_STATEMENTS = 4, 40, 20_000, 300


class Limits(NamedTuple):
    """What a user has pinned: the `sizes` of some axes in elements, and the most `slots`.

    A schedule is of no use unless it comes near the cycles `to_beat`.
    """

    sizes: Mapping[int, int] = {}
    slots: float = math.inf
    may_relay: bool = True
    to_beat: float = math.inf


class Outcome(NamedTuple):
    """What a search has found, as plain data. `blocking` is a place in its list of options."""

    blocking: int
    style: Style
    schedule: Schedule
    blocks: Sizes
    kind: object
    cycles: float
    traffic: float


Found: TypeAlias = tuple[Outcome, Statements]


def _kind_of(options: Options) -> object:
    """What stays the same in a blocking when its tensors lie otherwise, or elsewhere."""
    variants = [task.matches[0].variant for task in options.blocking.flow.tasks]
    names = sorted(each.name for each in variants if not each.copies)
    return options.blocking.layer.axes, *options.blocking.roles, *names


def resumed(options: Sequence[Options], limits: Limits, old: Outcome) -> Found:
    """Search on from what was best for the same layer, when its tensors lay otherwise."""
    searches = [_Search(each, limits) for each in options if _kind_of(each) == old.kind]
    if not searches:
        return searched(options, limits)
    scores = [search.resume(old) for search in searches]
    cost = _cost_of(old.cycles + options[0].byte_cycles * old.traffic, old.traffic)
    if min(scores) <= (0, cost + _NO_LOSS):
        found = _timed([min((e for each in searches for e in each.found), key=_cost)], [])
        if found is not None:
            return _with_outcome(found, options)
    nearest = searches[scores.index(min(scores))]
    nearest.restyle()
    nearest.descend(starts_twice=False)
    candidates = [each for search in searches for each in search.found]
    # Surroundings that cost this much are seldom kept, so that a rough figure will do.
    is_lost = all(_cycles(each, each.least) > _HOPELESS * old.cycles for each in candidates)
    found = _timed(candidates, [], _FEW_STATEMENTS if is_lost else _TIMED_STATEMENTS)
    if found is None:
        raise Unsupported(nearest.nearest[1])
    return _with_outcome(found, options)


def searched(options: Sequence[Options], limits: Limits) -> Found:
    """Raises Unsupported, with the nearest cause, if no blocking has a schedule."""
    searches = [_Search(each, limits) for each in options]
    best: Estimate | None = None
    coreless: set[object] = set()
    for is_small in (False, True):
        for search in searches if best is None else ():
            # Routes that differ only around their core share its verdict.
            if best and search.core_form in coreless:
                continue
            distance, cost = search.probe(best, is_small)
            coreless.update([search.core_form] if search.lacks_core else ())
            bound = search.cost_to_beat(best) if best else math.log(_HOPELESS**2 * limits.to_beat)
            if is_small or (not distance and cost < bound):
                search.descend()
                best = min([*search.found, *([best] if best else [])], key=_cost, default=None)
        if best is None and limits.to_beat < math.inf:
            raise Unsupported("another form of it is quicker")
    problems: list[str] = []
    found = _timed([each for search in searches for each in search.found], problems)
    for search in searches:
        found = found or _timed(search.safest(), problems)
    if found is None:
        nearest = min(search.nearest for search in searches)[1]
        raise Unsupported(problems[0] if problems else nearest)
    return _with_outcome(found, options)


def _with_outcome(found: tuple[Estimate, Statements], options: Sequence[Options]) -> Found:
    (tiling, schedule, cycles, traffic, hidden, _), own = found[0], found[0].tiling.options
    parts = (
        own.blocking.blocks,
        _kind_of(own),
        cycles + _HIDDEN_WEIGHT * hidden + tiling.host_cycles,
        traffic,
    )
    return Outcome(options.index(own), tiling.style, schedule, *parts), found[1]


def _cycles(estimate: Estimate, cycles: float) -> float:
    tiling = estimate.tiling
    cycles += _HIDDEN_WEIGHT * estimate.hidden + tiling.host_cycles
    cycles += tiling.options.byte_cycles * estimate.traffic
    return float(max(cycles, 1) * _RELAYING_FACTOR**tiling.unlike_host)


def _cost(estimate: Estimate) -> float:
    return _cost_of(_cycles(estimate, estimate.cycles), estimate.traffic)


def _cost_of(cycles: float, traffic: float) -> float:
    return math.log(max(cycles, 1)) + _TRAFFIC_WEIGHT * math.log(1 + traffic)


def _gains(before: _Score, after: _Score) -> bool:
    """Whether a step of the descent has gained enough to take another."""
    return after < (before[0], before[1] - _LEAST_STEP)


def _timed(
    candidates: Sequence[Estimate], problems: list[str], budget: int = _TIMED_STATEMENTS
) -> tuple[Estimate, Statements] | None:
    """The best of the few whose estimates are best: by cost, by cycles, and by traffic.

    `problems` gains the reason for each that turns out to be impossible. No more are timed
    once they have had over `budget` statements.
    """
    timed: list[tuple[float, Estimate, Statements]] = []
    tried: set[object] = set()
    quickest = sorted(candidates, key=lambda each: _cycles(each, each.cycles))
    most = _cycles(quickest[0], quickest[0].cycles) * _SLACK**2 if quickest else 0
    lean = sorted((e for e in quickest if _cycles(e, e.cycles) <= most), key=lambda e: e.traffic)
    for ranking in (sorted(candidates, key=_cost), quickest, lean):
        count = 0
        for each in ranking:
            spent = sum(len(statements.statements) for _, _, statements in timed)
            if count == _TIMED or spent > budget or len(tried) > _TRIED:
                break
            # Styles that differ only in what does not matter have the same estimate.
            if (key := (each.tiling.host_cycles, *each[1:-1])) not in tried:
                tried.add(key)
                if any(_is_beaten(each, cycles, other.traffic) for cycles, other, _ in timed):
                    count += 1
                    continue
                try:
                    statements = Statements(each.tiling, each.schedule)
                except Unsupported as problem:
                    problems.append(str(problem))
                else:
                    timed.append((_cycles(each, statements.cycles), each, statements))
                    count += 1
    fewest = min((cycles for cycles, _, _ in timed), default=0)
    near = [each for each in timed if each[0] <= fewest * _SLACK]
    least = min((each[1].traffic for each in near), default=0)
    lean_ones = [each for each in near if each[1].traffic <= least * _SLACK]
    return min(lean_ones, key=lambda each: each[0])[1:] if near else None


def _is_beaten(estimate: Estimate, cycles: float, traffic: float) -> bool:
    """Whether a schedule cannot be taken, now that another is known to have these figures."""
    return _cycles(estimate, estimate.least) > cycles * (
        _SLACK if estimate.traffic < traffic else 1
    )


class _Search:
    """The search in one blocking. `found` has the estimates of all possible choices so far."""

    def __init__(self, options: Options, limits: Limits) -> None:
        self._options, self._limits, self._styles = options, limits, Styles(options.blocking)
        blocking = options.blocking
        self._sizes = [tile_sizes(count) for count in blocking.counts]
        for axis, size in limits.sizes.items():
            self._sizes[axis] = [min(-(-size // blocking.blocks[axis]), blocking.counts[axis])]
        for axis, size in blocking.runs.items():
            self._sizes[axis] = [size]
        for axis in () if blocking.flow.can_split_sums else blocking.layer.reduced:
            self._sizes[axis] = [blocking.counts[axis]]
        self._tilings: dict[Style, Tiling] = {}
        self._scores: dict[tuple[Style, Sizes], _Score] = {}
        self._outclassed: dict[tuple[Style, Sizes], _Score] = {}
        """For each choice that was given up half way, the score that it could not beat."""
        self._estimates: dict[object, list[Estimate]] = {}
        self._least_traffic = math.inf
        core = blocking.flow.core
        self.core_form = core and (
            core.matches[0].variant,
            core.sums,
            blocking.blocks,
            *blocking.roles,
        )
        self.lacks_core: bool | None = None
        """Whether the core had no work in any of the choices that fit, once there has been one."""
        self.found: list[Estimate] = []
        self.nearest: tuple[float, str] = math.inf, ""
        """What stopped the choice that came nearest to being possible."""
        self._style, self._first, self._has_rival = self._styles.first, blocking.counts, False

    def probe(self, rival: Estimate | None, is_small: bool) -> _Score:
        """Choose a style for one size, and return its score.

        That is the least size, or that of a rival, or else one that fills the memories.
        """
        like = rival and map(operator.mul, rival.schedule.sizes, rival.tiling.blocking.blocks)
        self._first, self._has_rival = self._start(keeps_sums=False, like=like), rival is not None
        to_beat = min(_cycles(rival, rival.cycles) if rival else math.inf, self._limits.to_beat)
        if is_small:
            self._first = tuple(each[0] for each in self._sizes)
        elif to_beat < math.inf and self._core_cycles() > _HOPELESS * to_beat:
            return _IMPOSSIBLE
        self.restyle()
        return self._score(self._style, self._first)

    def resume(self, old: Outcome) -> _Score:
        """Start from another search's sizes and style, with the tensors left as they lie."""
        blocking, first = self._options.blocking, self._styles.first
        if (old.blocks, len(old.style.windows)) == (blocking.blocks, len(first.windows)):
            style = old.style._replace(orders=tuple((e, None) for e, _ in old.style.orders))
            self._style = style if self._styles.has(style) else first
        like, whole = list(map(operator.mul, old.schedule.sizes, old.blocks)), self._contiguous()
        starts = [self._start(False, like)]
        starts += [self._start(False, [whole.get(n, e) for n, e in enumerate(like)], whole)]
        self._first = min(starts, key=partial(self._score, self._style))
        return self._score(self._style, self._first)

    def _contiguous(self) -> dict[int, int]:
        """The sizes in elements with which a tile lies together in each tensor on the device.

        It then has one block, and all of each other dimension but the outermost.
        """
        blocking, sizes = self._options.blocking, dict[int, int]()
        for buffer, own in self._tiling(self._style).wholes.items():
            dimensions = buffer.tensor.dimensions if buffer.tensor and not buffer.is_on_host else ()
            parts = [part_of(blocking, each) for each in dimensions]
            strides = {e: own.strides[((e, 1),)] for part in parts for e, _ in part if e >= 0}
            axes = sorted(
                strides.keys() - blocking.layer.windowed.intersection(blocking.layer.reduced),
                key=strides.__getitem__,
            )
            sizes |= {each: blocking.blocks[each] for each in axes if blocking.blocks[each] > 1}
            inner = [each for each in axes if blocking.blocks[each] == 1][:-1]
            sizes |= {each: blocking.layer.axes[each].extent for each in inner}
        return sizes

    def restyle(self) -> None:
        self._style = self._best_style(self._style, self._first)

    def cost_to_beat(self, rival: Estimate) -> float:
        own, other = self._options.blocking, rival.tiling.blocking
        is_alike = (own.blocks, own.roles) == (other.blocks, other.roles)
        return _cost(rival) + (-_LEAST_GAIN if is_alike else _HANDICAP)

    def _core_cycles(self) -> float:
        sizing = Sizing(self._tiling(self._style), self._first)
        work = sizing.flow.core and sizing.tiling.work(sizing.flow.core, sizing.first)
        return work.cover.cycles * math.prod(sizing.counts) if work else 0

    def descend(self, starts_twice: bool = True) -> None:
        style = self._style
        for sizes in dict.fromkeys([self._first, *[self._start(keeps_sums=True)] * starts_twice]):
            while True:
                sizes = self._best_sizes(style, sizes)
                before, style = self._score(style, sizes), self._best_style(style, sizes)
                if not _gains(before, self._score(style, sizes)):
                    break
            if self._score(style, sizes) > self._score(self._style, self._first):
                style = self._style

    def safest(self) -> list[Estimate]:
        """The estimates of a search in which the host pads all, so that no tile has an edge."""
        self.found, self._scores, self._outclassed = [], {}, {}
        self._styles.leave_pads_to_host()
        self._style = self._styles.first
        self.probe(None, is_small=True)
        self.descend()
        return self.found

    def _tiling(self, style: Style) -> Tiling:
        if style not in self._tilings:
            self._tilings[style] = Tiling(self._options, style)
        return self._tilings[style]

    def _start(
        self, keeps_sums: bool, like: Iterable[int] | None = None, kept: Container[int] = ()
    ) -> Sizes:
        """Shrink the longest axis until two of each buffer fit. Windows are the last to shrink.

        `like` has the elements of a tile to start from, of which just one has to fit. The axes that
        are `kept` shrink only if nothing else helps.
        """
        blocking, tiling = self._options.blocking, self._tiling(self._style)
        mains = {role[-1] for role in blocking.roles}
        places = [len(each) - 1 for each in self._sizes]
        for axis, (own, elements) in enumerate(zip(self._sizes, like or (), strict=False)):
            places[axis] = min(bisect_left(own, elements / blocking.blocks[axis]), places[axis])

        def sizes() -> Sizes:
            return tuple(map(operator.getitem, self._sizes, places))

        def fullness() -> float:
            return tiling.fullness(tiling.nbytes(sizes()))

        def priority(before: float, axis: int) -> tuple[bool, bool, bool, int]:
            is_reduced = axis in blocking.layer.reduced
            places[axis] -= 1
            helps = fullness() < before
            places[axis] += 1
            is_kept = is_reduced and (keeps_sums or axis not in mains)
            return (
                helps,
                axis not in kept,
                not is_kept,
                self._sizes[axis][places[axis]] * blocking.blocks[axis],
            )

        while (before := fullness()) * (1 if like else 2) > 1 and any(places):
            axes = (axis for axis, place in enumerate(places) if place)
            places[max(axes, key=partial(priority, before))] -= 1
        return sizes()

    def _best_style(self, style: Style, sizes: Sizes) -> Style:
        while True:
            before = style
            for changed in self._styles.neighbours():
                style, _ = self._best([style, *changed(style)], [sizes])
            if style == before and self._score(style, sizes)[0] and not self._has_rival:
                for changed in self._styles.wide_neighbours():
                    style, _ = self._best([style, *changed(style)], [sizes])
            if style == before:
                return style

    def _best_sizes(self, style: Style, sizes: Sizes) -> Sizes:
        def score(each: Sizes) -> _Score:
            return self._score(style, each)

        while True:
            before = score(sizes)
            for axis in range(len(sizes)):
                others = self._moved(sizes, axis, (1, -1, 2, -2, 4, -4, 99))
                _, sizes = self._best([style], [sizes, *others])
            if not _gains(before, score(sizes)):
                # In a full memory, one axis can grow only if another shrinks.
                _, sizes = self._best([style], [sizes, *self._traded(sizes)])
            if not _gains(before, score(sizes)):
                return sizes

    def _moved(self, sizes: Sizes, axis: int, steps: Sequence[int]) -> Iterator[Sizes]:
        own = self._sizes[axis]
        for step in steps:
            size = own[min(max(own.index(sizes[axis]) + step, 0), len(own) - 1)]
            yield (*sizes[:axis], size, *sizes[axis + 1 :])

    def _traded(self, sizes: Sizes) -> Iterator[Sizes]:
        axes = [axis for axis, own in enumerate(self._sizes) if len(own) > 1]
        for pair in combinations(axes, 2):
            for grown, shrunk in (pair, pair[::-1]):
                for larger in self._moved(sizes, grown, (1, 2, 99)):
                    # The other axis shrinks by about as much as this one grows, or by one step.
                    own, ratio = self._sizes[shrunk], sizes[grown] / larger[grown]
                    place = max(sum(each <= sizes[shrunk] * ratio for each in own) - 1, 0)
                    steps = (-1, place - own.index(sizes[shrunk]))
                    yield from self._moved(larger, shrunk, steps) if larger != sizes else ()

    def _best(self, styles: Sequence[Style], sizes: Sequence[Sizes]) -> tuple[Style, Sizes]:
        """The first of the pairs whose score is least."""
        best, least = (styles[0], sizes[0]), _IMPOSSIBLE
        for each in product(styles, sizes):
            if (score := self._score(*each, rival=least)) < least:
                best, least = each, score
        return best

    def _score(self, style: Style, sizes: Sizes, rival: _Score = _IMPOSSIBLE) -> _Score:
        """The score of a choice. One that is well behind a `rival` may count as impossible."""
        key = style, sizes
        score = self._scores.get(key)
        if score is None and rival > self._outclassed.get(key, (0, 0)):
            if score := self._new_score(self._tiling(style), sizes, rival):
                self._scores[key] = score
            else:
                self._outclassed[key] = rival
        return score or _IMPOSSIBLE

    def _new_score(self, tiling: Tiling, sizes: Sizes, rival: _Score) -> _Score | None:
        sizing, tasks = Sizing(tiling, sizes), len(tiling.blocking.flow.tasks)
        if (fullness := tiling.fullness(sizing.nbytes)) > 1:
            return self._failed(
                tasks + 2, fullness, "the smallest tiles that it may have do not fit the memories"
            )
        if (count := math.prod(sizing.counts)) > MOST_TILES:
            return self._failed(tasks + 1, count, f"it needs more than {MOST_TILES:,} tiles")
        if not rival[0]:
            cost = rival[1] + _OUTCLASSED - _cost_of(1, self._least_traffic)
            if not sizing.may_finish_in(math.exp(cost) - tiling.host_cycles):
                return None
        # With as many problems as its rival has, it can only win by being less full.
        most = max(rival[0] - (fullness >= rival[1]), 0) if rival[0] < tasks else math.inf
        missing = sizing.missing(most)
        self.lacks_core = self.lacks_core is not False and sizing.flow.core in missing
        if len(missing) > most:
            return None
        problems = [
            f"{task.matches[0].variant.name} cannot step through its operands in any layout"
            for task in missing
        ]
        for buffer in tiling.relaid:
            if not buffer.is_on_host:
                problems.append("it cannot step through a tensor as that lies on the device")
            elif not self._limits.may_relay:
                problems.append("a pin rules out the layout that it needs")
        if problems:
            return self._failed(min(len(problems), tasks), fullness, problems[0])
        core = sizing.works[tiling.blocking.flow.core or tiling.blocking.flow.tasks[-1]].cover
        if (count := count * core.commands) > MOST_INSTRUCTIONS:
            return self._failed(0.7, count, f"it needs over {MOST_INSTRUCTIONS:,} instructions")
        # Many styles differ only in layouts that give the same commands.
        key = sizes, tiling.style.windows, *sizing.works.values(), *sizing.nbytes.values()
        if key not in self._estimates:
            self._estimates[key] = list(estimates(sizing, self._limits.slots))
        found = [Estimate(tiling, *each[1:]) for each in self._estimates[key]]
        self.found += found
        if not found:
            return self._failed(
                0.5, fullness, "its buffers do not fit where the instructions reach"
            )
        self._least_traffic = min(self._least_traffic, *(each.traffic for each in found))
        return 0, min(map(_cost, found))

    def _failed(self, distance: float, size: float, problem: str) -> _Score:
        self.nearest = min(self.nearest, (distance, problem))
        return distance, size
