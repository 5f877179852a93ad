"""A test case: a few builder calls and the arrays that they start from."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen.model import MemberDef, NodeDef
from nodegen_runtime.members import from_data
from nodegen_runtime.tensor import Array


class Leaf(NamedTuple):
    """A placeholder or a constant. With a `number`, every element holds that."""

    type: rt.TensorType
    domain: tuple[float, float] | None = None
    is_constant: bool = False
    number: float | None = None


class Call(NamedTuple):
    """`inputs` holds names: a leaf's, or `<call>.<result>`. `members` holds plain data."""

    op: NodeDef
    inputs: Mapping[str, str | list[str] | None]
    members: Mapping[str, Any]


class Graph(NamedTuple):
    """A built case. `root` is its last call's node; `results` has that node's, by name."""

    g: Any
    root: rt.Node
    values: dict[str, rt.Value]
    results: dict[str, rt.Value]

    def saved(self, names: list[str] | None = None) -> rt.Function:
        for name in self.results if names is None else names:
            self.g.save(name, self.results[name])
        function: rt.Function = self.g.function
        return function


@dataclass(frozen=True, eq=False)
class Case:
    """With `only`, nothing reads the other results of the last call.

    With `weights`, the case is about the gradient of a weighted sum of the results with respect
    to the `varied` leaves.
    """

    package: str
    calls: tuple[Call, ...]
    leaves: Mapping[str, Leaf]
    arrays: Mapping[str, Array] = field(default_factory=dict)
    only: str | None = None
    weights: Mapping[str, Array] = field(default_factory=dict)
    varied: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(leaf.type.size + leaf.type.ndim for leaf in self.leaves.values())

    @property
    def feeds(self) -> dict[str, Array]:
        return {name: a for name, a in self.arrays.items() if not self.leaves[name].is_constant}

    def holding(self, arrays: Mapping[str, Array]) -> Case:
        """The same calls on other arrays, which may have other types."""
        leaves = dict(self.leaves)
        for name, array in arrays.items():
            leaves[name] = leaves[name]._replace(type=rt.TensorType(array.dtype, array.shape))
        return replace(self, leaves=leaves, arrays={**self.arrays, **arrays})

    def build(self) -> Graph:
        """A new function with the calls. A leaf that has no array yet is a placeholder."""
        g = import_module(self.package).GraphBuilder(rt.Module().create_function("main"))
        values = {
            name: (
                g.constant(name, self.arrays[name])
                if leaf.is_constant and name in self.arrays
                else g.placeholder(name, *leaf.type)
            )
            for name, leaf in self.leaves.items()
        }
        for index, (op, inputs, members) in enumerate(self.calls):
            given = {name: each_of(entry, values.__getitem__) for name, entry in inputs.items()}
            given |= {m.name: _member(m, members[m.name]) for m in op.members}
            getattr(g, op.method)(**given)
            root = g.function.nodes[-1]
            results = dict(zip(root.result_names, root.results, strict=True))
            values |= {f"{index}.{name}": value for name, value in results.items()}
        return Graph(g, root, values, {n: v for n, v in results.items() if self.only in (None, n)})

    def script(self, *, is_about_rule: bool = False) -> str:
        """Python that builds the case and runs it: for a rule, without rewrites and then with."""
        lines = [
            "import numpy as np",
            "import nodegen_runtime as rt",
            f"from {self.package} import GraphBuilder",
            'g = GraphBuilder(rt.Module().create_function("main"))',
            "data = {",
            *(
                f"    {name!r}: {_array_text(leaf.type, self.arrays.get(name))},"
                for name, leaf in self.leaves.items()
            ),
            "}",
        ]
        constants = [name for name, leaf in self.leaves.items() if leaf.is_constant]
        if constants:
            lines.append(f"v = {{n: g.constant(n, data.pop(n)) for n in {constants}}}")
        placeholders = "{n: g.placeholder(n, a.dtype, a.shape) for n, a in data.items()}"
        lines.append(f"v {'|=' if constants else '='} {placeholders}")
        for index, (op, inputs, members) in enumerate(self.calls):
            args = [f"{name}={self._input_text(e)}" for name, e in inputs.items() if e is not None]
            for member in op.members:
                if member.custom:
                    lines.insert(2, f"import {member.custom.path.rpartition('.')[0]}")
                    lines.insert(2, "from nodegen_runtime.opdef import from_data")
                if members[member.name] != member.default:
                    args.append(f"{member.name}={_member_text(member, members[member.name])}")
            lines.append(f"y{index} = g.{op.method}({', '.join(args)})")
        last = f"y{len(self.calls) - 1}"
        if self.weights:
            lines += self._gradient_lines()
        elif len(op.results) == 1 and not op.results[0].variadic:
            lines.append(f"g.save({op.results[0].name!r}, {last})")
        elif self.only and len(op.results) > 1:
            lines.append(f"g.save({self.only!r}, {last}.{self.only})")
        elif op.results:
            lines.append("for i, value in enumerate(g.function.nodes[-1].results):")
            lines.append('    g.save(f"result {i}", value)')
        backend = next((f"{call.op.backend!r}, " for call in self.calls if call.op.backend), "")
        for optimize in (False, True) if is_about_rule else (False,):
            lines.append(f"print(rt.compile(g.function, {backend}{optimize=}).run(data))")
        return "\n".join(dict.fromkeys(lines))

    def _gradient_lines(self) -> Iterator[str]:
        names = self.build().root.result_names
        yield "results = g.function.nodes[-1].results"
        for count, (name, array) in enumerate(self.weights.items()):
            weights = _array_text(rt.TensorType(array.dtype, array.shape), array)
            product = f'g.mul(results[{names.index(name)}], g.constant("weights", {weights}))'
            total = f"g.sum({product}, range({array.ndim}))"
            yield f"loss = g.add(loss, {total})" if count else f"loss = {total}"
        for name in self.varied:
            yield f"g.save({f'gradient of {name}'!r}, g.gradients(loss, [v[{name!r}]])[0])"

    def _input_text(self, entry: str | list[str]) -> str:
        if isinstance(entry, list):
            return f"[{', '.join(map(self._input_text, entry))}]"
        if entry in self.leaves:
            return f"v[{entry!r}]"
        index = entry.partition(".")[0]
        return f"y{index}" if len(self.calls[int(index)].op.results) == 1 else f"y{entry}"


def each_of(entry: Any, convert: Callable[[Any], Any]) -> Any:
    """Convert an input's entry, which is None, one tensor or a list of tensors."""
    if isinstance(entry, list):
        return [convert(item) for item in entry]
    return None if entry is None else convert(entry)


def items_of(entry: Any) -> list[Any]:
    return entry if isinstance(entry, list) else [] if entry is None else [entry]


def labelled(name: str, entry: Any) -> Iterator[tuple[str, Any]]:
    """The tensors of an entry, each with the name that nodes give it."""
    for index, item in enumerate(items_of(entry)):
        yield f"{name}[{index}]" if isinstance(entry, list) else name, item


def case_of(package: str, op: NodeDef, draft: Mapping[str, Any]) -> Case:
    """One call, from the type of each input and the value of each member."""
    leaves: dict[str, Leaf] = {}
    inputs: dict[str, Any] = {}
    for each in op.inputs:
        types = dict(labelled(each.name, draft[each.name]))
        leaves |= {name: Leaf(type_, each.domain) for name, type_ in types.items()}
        inputs[each.name] = list(types) if each.variadic else next(iter(types), None)
    return Case(package, (Call(op, inputs, {m.name: draft[m.name] for m in op.members}),), leaves)


def _member(member: MemberDef, data: Any) -> Any:
    if member.custom:
        return from_data(pkgutil.resolve_name(member.custom.path), data)
    return rt.TensorType(*data) if member.type == "type" else data


def _member_text(member: MemberDef, data: Any) -> str:
    if member.custom:
        return f"from_data({member.custom.path}, {data!r})"
    if member.type == "type":
        return f"rt.TensorType{data!r}"
    text = repr(list(data) if isinstance(data, tuple) else data)
    is_float = member.type in ("float", "floats")
    return text.replace("nan", "np.nan").replace("inf", "np.inf") if is_float else text


def _array_text(type_: rt.TensorType, array: Array | None) -> str:
    dtype, shape = type_
    if array is None or not array.size:
        return f"np.zeros({shape}, {dtype.name!r})"
    # Each element prints with the fewest digits that its own type needs.
    text = np.array2string(
        array, 1 << 20, separator=", ", threshold=1 << 20, formatter={"all": str}
    )
    text = " ".join(text.split()).replace("nan", "np.nan").replace("inf", "np.inf")
    return f"np.array({text}, {dtype.name!r})"
