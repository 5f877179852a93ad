"""Draws the input types and members of an op: from its signature, or by varying a valid call.

The op's own builder method judges whether a draft is valid.
"""

import enum
import math
import pkgutil
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from random import Random
from typing import Any

import nodegen_runtime as rt
from nodegen.model import InputDef, MemberDef, NodeDef
from nodegen.spec.schema import WIDE
from nodegen.testing.cases import Draft, case_of, each_of, items_of, known_size
from nodegen.testing.data import example_array, example_dtypes, finite_ends, type_of
from nodegen.testing.evaluation import domain_of
from nodegen.testing.findings import checking
from nodegen.testing.solving import solved

_SIZES = (1, 2, 2, 3, 3, 4, 5)
_FLOATS = (0.0, 1.0, 0.5, 2.0, 0.25, 3.0, -1.0, -0.75)
_MAX_ELEMENTS = 2000
_FREE_TRIES = 10
_SEARCHES = 6


def example_arrays(
    op: NodeDef, given: Mapping[str, Any], types: Mapping[str, str], rng: Random
) -> dict[str, Any]:
    """The entry of arrays for each input that an example gives."""
    dtypes = example_dtypes(op, given, types)

    def read(each: InputDef) -> Any:
        entry = given[each.name] if each.variadic else [given[each.name]]
        dtype = dtypes.get(each.dtype, each.dtype)
        arrays = [example_array(data, each, dtype, rng) for data in entry]
        return arrays if each.variadic else arrays[0]

    arrays = {each.name: read(each) for each in op.inputs if each.name in given}
    # A domain that names dimensions is known only now.
    for each in op.inputs:
        if each.name in given and each.name in op.domains:
            domain = domain_of(op, each, example_draft(op, given, arrays))
            arrays[each.name] = read(replace(each, domain=domain))
    return arrays


def example_draft(op: NodeDef, given: Mapping[str, Any], arrays: Mapping[str, Any]) -> Draft:
    draft = {m.name: given.get(m.name, m.default) for m in op.members}
    for each in op.inputs:
        draft[each.name] = each_of(arrays.get(each.name, [] if each.variadic else None), type_of)
    return draft


class Drawer:
    """Draws calls of one op. `numbers` are values that its members should often take."""

    def __init__(self, package: str, op: NodeDef, rng: Random, numbers: Sequence[float] = ()):
        self.package, self.op, self.rng, self.numbers = package, op, rng, numbers
        self.pool: list[Draft] = []
        self.refusal = ""
        self._limit = _MAX_ELEMENTS
        self._verdicts: dict[Hashable, list[int] | str] = {}
        self._searches = _SEARCHES if op.requires else 0
        for example in op.examples:
            try:
                arrays = example_arrays(op, example.given, example.types, rng)
            except ValueError:
                # The check of the examples reports it.
                continue
            self._start_from(example_draft(op, example.given, arrays))

    def _start_from(self, draft: Draft) -> None:
        self.pool.append(draft)
        self._limit = max(self._limit, 2 * max(self._sizes(draft) or [0]))

    def _solve(self) -> None:
        """Search for a few valid calls, which later draws can vary."""

        def refusal_of(draft: Draft) -> str:
            return self.refusal if self._sizes(draft) is None else ""

        while self._searches:
            self._searches -= 1
            if draft := solved(self.op, self._fresh({}, {}, ""), refusal_of, self.rng):
                self._start_from(draft)

    def drafts(self, count: int) -> Iterator[Draft]:
        """`count` free draws, then corner cases and each allowed dtype that those missed."""
        found = [draft for _ in range(count) if (draft := self.draw()) is not None]
        yield from found
        for style in ("scalar", "empty", "empty", "broadcast", "large"):
            if style == "broadcast" and not (self.op.broadcast and len(self.op.inputs) > 1):
                continue
            if (draft := self.draw(style=style, tries=30)) is not None:
                yield draft
        for variable, allowed in self.op.types.items():
            inputs = [each.name for each in self.op.inputs if each.dtype == variable]
            seen = {
                t.dtype.name for d in found for name in inputs for t in items_of(d[name]) if t.size
            }
            for dtype in allowed:
                if dtype not in seen and (draft := self.draw(bound={variable: dtype}, tries=30)):
                    yield draft

    def draw(
        self,
        fixed: Mapping[str, Any] | None = None,
        bound: Mapping[str, Any] | None = None,
        style: str = "",
        tries: int = 200,
    ) -> Draft | None:
        """A valid draft with the `fixed` entries, or None. `bound` presets signature names."""
        rng, fixed, bound = self.rng, fixed or {}, bound or {}
        for attempt in range(tries):
            if attempt == _FREE_TRIES and not self.pool:
                self._solve()
            if self.pool and style in ("", "empty", "large") and rng.random() < 0.5:
                draft = self._varied(rng.choice(self.pool), style)
                for variable in self.op.types.keys() & bound.keys():
                    self._retype(draft, variable, bound[variable])
            else:
                draft = self._fresh(fixed, dict(bound), style)
            draft = {**self._within_domains(draft), **fixed}
            sizes = self._sizes(draft)
            if sizes is not None and all(size <= self._limit for size in sizes):
                # Empty tensors meet most conditions, and so would crowd out the others.
                is_empty = 0 in sizes
                if not is_empty:
                    self.pool.append(draft)
                if style == "broadcast" and len({t.shape for t in self._types(draft)}) == 1:
                    continue
                if is_empty == (style == "empty") or fixed or (is_empty and rng.random() < 0.05):
                    return draft
        return None

    def _sizes(self, draft: Draft) -> list[int] | None:
        """The number of elements in each tensor of the call, or None if the op refuses it."""
        # Drafts often repeat, above all where a pattern has fixed most of a call.
        types = (tuple(items_of(draft[each.name])) for each in self.op.inputs)
        key = *types, repr([draft[member.name] for member in self.op.members])
        if key not in self._verdicts:
            self._verdicts[key] = self._sizes_or_refusal(draft)
        if isinstance(verdict := self._verdicts[key], str):
            self.refusal = verdict
            return None
        return verdict

    def _sizes_or_refusal(self, draft: Draft) -> list[int] | str:
        if missing := [m.name for m in self.op.members if draft[m.name] is None]:
            return f"no value is known for the member {missing[0]!r}"
        case = case_of(self.package, self.op, draft)
        with checking("building the node", case):
            try:
                return [known_size(value) for value in case.build().values.values()]
            except rt.GraphError as error:
                return str(error).partition("\n")[0]

    def _within_domains(self, draft: Draft) -> Draft:
        """Draw again each number of a member that lies outside its `domain`."""

        def inside(number: Any, low: float, high: float, is_float: bool) -> Any:
            if not isinstance(number, int | float) or low <= number <= high:
                return number
            low, high = finite_ends(low, high)
            if is_float:
                return self.rng.uniform(low, high)
            return self.rng.randint(math.ceil(low), max(math.ceil(low), math.floor(high)))

        for member in self.op.members:
            if domain := domain_of(self.op, member, draft):
                value, is_float = draft[member.name], "float" in member.type
                if isinstance(value, tuple):
                    draft[member.name] = tuple(inside(each, *domain, is_float) for each in value)
                else:
                    draft[member.name] = inside(value, *domain, is_float)
        return draft

    def _types(self, draft: Draft) -> list[rt.TensorType]:
        return [type_ for each in self.op.inputs for type_ in items_of(draft[each.name])]

    def _fresh(self, fixed: Mapping[str, Any], bound: dict[str, Any], style: str) -> Draft:
        rng, draft = self.rng, {}
        for each in self.op.inputs:
            for type_ in items_of(fixed.get(each.name)):
                _bind(each, type_, bound)
        # Few distinct sizes make it likely that the dimensions which a condition ties agree.
        sizes = [rng.choice(_SIZES) for _ in range(rng.choice((1, 2, 6)))]
        sizes += [size for key, size in bound.items() if type(size) is int]
        sizes = {"empty": [*sizes[:2], 0], "large": [3, 4, 5, 7]}.get(style, sizes)
        for each in self.op.inputs:
            if each.name in fixed:
                draft[each.name] = fixed[each.name]
            elif each.variadic:
                count = rng.randint(not each.optional, 3)
                draft[each.name] = [self._type(each, bound, sizes, style) for _ in range(count)]
            else:
                is_absent = each.optional and rng.random() < 0.4
                draft[each.name] = None if is_absent else self._type(each, bound, sizes, style)
        types = self._types(draft)
        keep = rng.choice((0.2, 0.5, 0.8))
        for member in self.op.members:
            is_kept = member.default is not None and rng.random() < keep
            draft[member.name] = member.default if is_kept else self._member(member, types)
        return draft

    def _type(
        self, each: InputDef, bound: dict[str, Any], sizes: list[int], style: str
    ) -> rt.TensorType:
        rng, allowed = self.rng, self.op.dtypes(each.dtype)
        if each.dtype == "_" or bound.get(each.dtype) not in allowed:
            usual = [name for name in ("float32", "float64") if name in allowed]
            bound[each.dtype] = rng.choice(usual if usual and rng.random() < 0.7 else allowed)
        shape: list[int] = []
        for dim in each.dims:
            if isinstance(dim, int):
                shape.append(dim)
            elif not dim.startswith("*"):
                size = rng.choice(sizes)
                shape.append(size if dim == "_" else bound.setdefault(dim, size))
            else:
                ranks = (0, 1, 1, 2, 2, 3, 4) if len(each.dims) == 1 else (0, 1, 1, 2)
                rank = {"scalar": 0, "large": rng.randint(1, 2)}.get(style, rng.choice(ranks))
                dims = tuple(rng.choice(sizes) for _ in range(rank))
                if dim != "*_" or rng.random() < 0.5:
                    dims = bound.setdefault(dim, dims)
                if self.op.broadcast and rng.random() < (0.7 if style == "broadcast" else 0.25):
                    dims = dims[rng.randint(0, len(dims)) :] if rng.random() < 0.5 else dims
                    dims = tuple(1 if rng.random() < 0.4 else size for size in dims)
                shape += dims
        return rt.TensorType(bound[each.dtype], shape)

    def _member(self, member: MemberDef, types: list[rt.TensorType]) -> Any:
        rng = self.rng
        like = rng.choice(types or [rt.TensorType("float32", rng.sample(_SIZES, rng.randrange(4)))])
        known = [d[member.name] for d in self.pool[: len(self.op.examples)]] + [member.default]
        whole = [int(n) for n in self.numbers if math.isfinite(n) and n == int(n) and abs(n) < 99]
        match member.type:
            case "bool":
                return rng.random() < 0.5
            case "enum":
                return rng.choice(member.cases)
            case "dtype":
                return rng.choice([like.dtype.name, "float32", rng.choice(WIDE), *known[:-1]])
            case "type":
                dtype = rng.choice([like.dtype.name, like.dtype.name, rng.choice(WIDE)])
                return dtype, rng.choice([like.shape, self._integers(like.shape, False)])
            case "int":
                return rng.choice([0, 1, -1, 2, *range(-like.ndim, like.ndim), *like.shape, *whole])
            case "unsigned":
                return rng.choice([0, 1, 1, 2, 3, *like.shape, *map(abs, whole)])
            case "float":
                return rng.choice([*_FLOATS, *map(float, self.numbers), *known[:-1]])
            case "floats":
                length = rng.choice([0, 1, 2, like.ndim])
                return tuple(rng.choice(_FLOATS) for _ in range(length))
            case "ints" | "unsigneds" | "dims":
                return self._integers(like.shape, member.type == "ints")
            case "new_dim":
                return member.name
            case "new_dims":
                return tuple(f"{member.name}_{i}" for i in range(rng.randrange(3)))
        cls: Any = member.custom and pkgutil.resolve_name(member.custom.path)
        if isinstance(cls, enum.EnumType) and not hasattr(cls, "from_data"):
            return rng.choice(list(cls.__members__))
        return rng.choice([value for value in known if value is not None] or [None])

    def _integers(self, shape: tuple[int, ...], is_signed: bool) -> tuple[int, ...]:
        """A list such as ops take: axes, a shape, or a few numbers for each axis."""
        rng, rank = self.rng, len(shape)
        axes, cut = rng.sample(range(rank), rank), rng.randint(0, rank)
        length = rng.choice([rank, rank, 2 * rank, rank - 2, 2 * (rank - 2), 1, 2])
        low = rng.randint(0, 1)
        return tuple(
            rng.choice(
                [
                    axes,
                    [a - rank if is_signed and rng.random() < 0.4 else a for a in axes[:cut]],
                    shape,
                    [shape[axis] for axis in axes],
                    [math.prod(shape[:cut]), *shape[cut:]],
                    [rng.choice(_SIZES), *(s if s != 1 else rng.choice(_SIZES) for s in shape)],
                    [rng.randint(0, size) for size in shape],
                    [low] * length,
                    [rng.randint(low, low + 1) for _ in range(length)],
                    [rng.randint(low, 3) for _ in range(length)],
                ]
            )
        )

    def _varied(self, draft: Draft, style: str) -> Draft:
        rng, draft = self.rng, dict(draft)
        if style:
            self._resize(draft, 0 if style == "empty" else rng.randint(4, 7))
        for _ in range(rng.randint(not style, 4)):
            roll = rng.random()
            optional = [each for each in self.op.inputs if each.optional or each.variadic]
            if roll < 0.45 and self.op.members:
                member = rng.choice(self.op.members)
                draft[member.name] = self._nudged(member, draft)
            elif roll < 0.55 and self.op.types:
                variable = rng.choice(list(self.op.types))
                self._retype(draft, variable, rng.choice(self.op.types[variable]))
            elif roll < 0.65 and optional:
                name = rng.choice(optional).name
                others = {key: entry for key, entry in draft.items() if key != name}
                draft[name] = self._fresh(others, {}, "")[name]
            else:
                self._resize(draft, rng.randint(1, 6))
        return draft

    def _nudged(self, member: MemberDef, draft: Draft) -> Any:
        value, rng = draft[member.name], self.rng
        if member.type in ("ints", "unsigneds", "dims") and value and rng.random() < 0.6:
            at = rng.randrange(len(value))
            return (*value[:at], value[at] + rng.choice((-1, 1, 1, 2)), *value[at + 1 :])
        return self._member(member, self._types(draft))

    def _retype(self, draft: Draft, variable: str, dtype: str) -> None:
        for each in self.op.inputs:
            if each.dtype == variable:
                draft[each.name] = each_of(
                    draft[each.name], lambda type_: rt.TensorType(dtype, type_.shape)
                )

    def _resize(self, draft: Draft, size: int) -> None:
        """Change one dimension, and at random others that had the same size."""
        rng = self.rng
        places = [(t, axis) for t in self._types(draft) for axis in range(t.ndim)]
        if not places:
            return
        chosen, axis = rng.choice(places)
        old, share = chosen.shape[axis], rng.choice((0, 0.5, 1))

        def resized(type_: rt.TensorType) -> rt.TensorType:
            shape = [size if s == old and rng.random() < share else s for s in type_.shape]
            if type_ is chosen or type_.shape == chosen.shape:
                shape[axis] = size
            return rt.TensorType(type_.dtype, shape)

        for each in self.op.inputs:
            draft[each.name] = each_of(draft[each.name], resized)


def _bind(each: InputDef, type_: rt.TensorType, bound: dict[str, Any]) -> None:
    """Record what a given input makes of the signature's names. A `*name` keeps its star."""
    bound[each.dtype] = type_.dtype.name
    spare, axis = type_.ndim - len(each.dims) + 1, 0
    for dim in each.dims if spare >= 0 else ():
        is_star = str(dim).startswith("*")
        if is_star:
            bound[str(dim)] = type_.shape[axis : axis + spare]
        elif axis < type_.ndim:
            bound[f"_{axis}" if dim == "_" else str(dim)] = type_.shape[axis]
        axis += spare if is_star else 1
