"""Writes a case as a Python script that builds and runs it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import nodegen_runtime as rt
from nodegen.model import MemberDef
from nodegen.testing.cases import Case, gradient_name
from nodegen.testing.data import PERIOD, type_of
from nodegen_runtime.tensor import Array


def script(case: Case, backend: str | None, *, is_about_rule: bool) -> str:
    """For a rule it runs the case without rewrites and then with, and so it does for a backend."""
    lines = [
        "import numpy as np",
        "import nodegen_runtime as rt",
        *dict.fromkeys(_member_imports(case)),
        f"from {case.package} import GraphBuilder",
        'g = GraphBuilder(rt.Module().create_function("main"))',
        *_leaves(case),
        *_calls(case),
        *(_gradients(case) if case.weights else _saves(case)),
    ]
    own = next((f"{call.op.backend!r}, " for call in case.calls if call.op.backend), "")
    lines.append(f"print(rt.compile(g.function, {own}optimize=False).run(data))")
    if backend or is_about_rule:
        chosen = f"{backend!r}, " if backend else own
        lines.append(f"print(rt.compile(g.function, {chosen}optimize=True).run(data))")
    return "\n".join(lines)


def _member_imports(case: Case) -> Iterator[str]:
    for call in case.calls:
        for member in call.op.members:
            if member.custom:
                yield "from nodegen_runtime.opdef import from_data"
                yield f"import {member.custom.path.rpartition('.')[0]}"
            elif member.type == "function":
                yield "from nodegen.testing.cases import function_in"


def _leaves(case: Case) -> Iterator[str]:
    yield "data = {"
    for name, leaf in case.leaves.items():
        yield f"    {name!r}: {_array_text(leaf.type, case.arrays.get(name))},"
    yield "}"
    constants = [name for name, leaf in case.leaves.items() if leaf.is_constant]
    if constants:
        yield f"v = {{n: g.constant(n, data.pop(n)) for n in {constants}}}"
    placeholders = "{n: g.placeholder(n, a.dtype, a.shape) for n, a in data.items()}"
    yield f"v {'|=' if constants else '='} {placeholders}"


def _calls(case: Case) -> Iterator[str]:
    for index, (op, inputs, members) in enumerate(case.calls):
        args = [f"{name}={_input_text(case, e)}" for name, e in inputs.items() if e is not None]
        for member in op.members:
            if members[member.name] != member.default:
                args.append(f"{member.name}={_member_text(case, member, members[member.name])}")
        yield f"y{index} = g.{op.method}({', '.join(args)})"


def _saves(case: Case) -> Iterator[str]:
    results, last = case.calls[-1].op.results, f"y{len(case.calls) - 1}"
    if len(results) == 1 and not results[0].variadic:
        yield f"g.save({results[0].name!r}, {last})"
    elif case.only and len(results) > 1:
        yield f"g.save({case.only!r}, {last}.{case.only})"
    elif results:
        yield "for i, value in enumerate(g.function.nodes[-1].results):"
        yield '    g.save(f"result {i}", value)'


def _gradients(case: Case) -> Iterator[str]:
    names = case.build().root.result_names
    yield "results = g.function.nodes[-1].results"
    for count, (name, array) in enumerate(case.weights.items()):
        weights = _array_text(type_of(array), array)
        product = f'g.mul(results[{names.index(name)}], g.constant("weights", {weights}))'
        total = f"g.sum({product}, range({array.ndim}))"
        yield f"loss = g.add(loss, {total})" if count else f"loss = {total}"
    for name in case.varied:
        yield f"g.save({gradient_name(name)!r}, g.gradients(loss, [v[{name!r}]])[0])"


def _input_text(case: Case, entry: str | list[str]) -> str:
    if isinstance(entry, list):
        return f"[{', '.join(_input_text(case, item) for item in entry)}]"
    if entry in case.leaves:
        return f"v[{entry!r}]"
    index = entry.partition(".")[0]
    return f"y{index}" if len(case.calls[int(index)].op.results) == 1 else f"y{entry}"


def _member_text(case: Case, member: MemberDef, data: Any) -> str:
    if member.custom:
        return f"from_data({member.custom.path}, {data!r})"
    if member.type == "function":
        return f"function_in({data!r}, {case.package!r})"
    if member.type == "type":
        return f"rt.TensorType{data!r}"
    text = repr(list(data) if isinstance(data, tuple) else data)
    return _with_numpy_names(text) if member.type in ("float", "floats") else text


def _array_text(type_: rt.TensorType, array: Array | None) -> str:
    dtype, shape = type_
    if array is None or not array.size:
        return f"np.zeros({shape}, {dtype.name!r})"
    if dtype.kind == "b" and array.view(np.uint8).max() > 1:
        raw = array.view(np.uint8)
        return f"{_array_text(type_of(raw), raw)}.view(bool)"
    if array.size > 16 and (pattern := _pattern(array)) is not None:
        return f"np.resize({_array_text(type_of(pattern), pattern)}, {shape})"
    # Each element prints with the fewest digits that its own type needs.
    text = np.array2string(
        array, 1 << 20, separator=", ", threshold=1 << 30, formatter={"all": str}
    )
    return f"np.array({_with_numpy_names(' '.join(text.split()))}, {dtype.name!r})"


def _pattern(array: Array) -> Array | None:
    """The first elements, if the rest repeats them."""
    flat = array.reshape(-1)
    for length in range(1, min(PERIOD, flat.size // 2) + 1):
        if flat[length] == flat[0] and np.array_equal(flat[length:], flat[:-length]):
            return flat[:length]
    return None


def _with_numpy_names(text: str) -> str:
    return text.replace("nan", "np.nan").replace("inf", "np.inf")
