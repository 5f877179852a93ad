"""Chooses each instruction's kernel and renders C. Only numbers reach it, never a model's names."""

import math
from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from typing import TypeAlias

import jinja2
import numpy as np
from jinja2.runtime import Context
from numpy.polynomial.hermite import hermval

from nodegen_runtime import Body, CopyInst, Instruction, Size, byte_range
from nodegen_runtime.opdef import ElementInstruction
from nodegen_runtime.tooling import ERF_SERIES, dims_of_instruction, new_dims, on_integers, same
from nodegen_toolkit.c_backend.formulas.expressions import ctype, literal
from nodegen_toolkit.c_backend.formulas.vectors import holder, storage
from nodegen_toolkit.c_backend.planners import copies, elements, stand_ins, streams
from nodegen_toolkit.c_backend.planners.factors import ALL_FACTORS
from nodegen_toolkit.c_backend.planners.plans import Axes, Kernel, Target
from nodegen_toolkit.c_backend.toolchain import MOST_THREADS, Unit

_HERE = Path(__file__).parent
SCALAR_TEMPLATES = {"element", "fft", "resize_taps", "running", "scatter", "topk", "topk_grad"}
"""Their kernels go in units that have elements."""
Planner: TypeAlias = Callable[[Instruction, Target], Kernel | str | None]
"""What a spec's `kernels` key names. A string is the body of the C function."""


def plan(inst: Instruction, planner: Planner | None, target: Target) -> Kernel | None:
    """The instruction's C form, if it has one."""
    return _own_kernel(inst, planner, target) or stand_ins.kernel(inst, target)


def _own_kernel(inst: Instruction, planner: Planner | None, target: Target) -> Kernel | None:
    is_empty = any(same(buffer.size, 0) for buffer in inst.inputs + inst.outputs)
    if is_empty and inst.numpy_kernel is not None:
        return None
    if planner is None and isinstance(inst, ElementInstruction):
        return elements.kernel(inst, target)
    dims = dims_of_instruction(inst)
    if planner is None and type(inst) is CopyInst:
        return copies.copy(inst, target)
    if planner is None:
        return streams.compute(inst, target)
    if new_dims(inst) or any(isinstance(member, Body) for member in inst.members.values()):
        return None
    if dims and not getattr(planner, "takes_varying_sizes", False):
        inst = on_integers(inst, {name: int(dim) for name, dim in dims.items()})
    found = planner(inst, target)
    return Kernel("custom", {"body": found}) if isinstance(found, str) else found


def render(kernel: Kernel, name: str, operands: int, target: Target, dims: Collection[str]) -> str:
    """The C function `int name(void **arg)` and what it needs.

    A function that uses the sizes of `dims` starts with the template's `sizes`, which reads them.
    """
    numbers = sorted(map(target.dims.index, dims))
    shared = {
        "name": name,
        "packed": operands,
        "lanes": target.lanes,
        "threads": target.threads,
        "target": target,
        "sizes": " ".join(f"SIZE({number}, arg[{operands + 1}]);" for number in numbers),
    }
    template = _environment().get_template(f"{kernel.template}.c.j2")
    lines = template.render(shared | kernel.variables).strip().split("\n")
    return "".join(f"{line}\n" for line in lines if line.strip() or not line)


def sized_entry(inst: Instruction) -> Kernel:
    """What comes before a kernel whose sizes vary. It moves each address to its view."""
    counts = {each.size: None for each in inst.inputs + inst.outputs if isinstance(each.size, Size)}
    starts = [byte_range(buffer).start for buffer in inst.operands]
    offsets = [start if isinstance(start, Size) else 0 for start in starts]
    return Kernel("sized", {"counts": list(counts), "offsets": offsets})


def program_unit(kernels: list[str], target: Target, *, has_elements: bool = False) -> Unit:
    # Weak, so that every unit of a program can have the same beginning.
    factors = ", ".join(f"*{each.name}" for each in ALL_FACTORS)
    links = [
        "__attribute__((weak)) const struct library *library;",
        f"__attribute__((weak)) const struct factors {factors};\n",
    ]
    return Unit("\n".join([_prelude(target), _read("functions.h"), *links, *kernels]), has_elements)


def library_units(target: Target) -> list[Unit]:
    """The code that all programs share."""
    groups = [["winograd.c"], ["pool.c", "matrix_unit.c", "product.c"]]
    texts = [[_prelude(target), *map(_read, ["internal.h", *each])] for each in groups]
    return [Unit("\n".join(each)) for each in texts]


def factor_units(name: str, target: Target) -> list[Unit]:
    """The tiles and the packing of one kind of product."""
    (factors,) = (each for each in ALL_FACTORS if each.name == name)
    macros = [f"#define {each}" for each in (f"FACTORS exported_{name}", factors.macro) if each]
    files = ["internal.h", "panels.h", f"factors/{factors.header}.h", "tiles.c"]
    return [Unit("\n".join([_prelude(target), *macros, *map(_read, files)]))]


def _prelude(target: Target) -> str:
    macros = {
        "LANES": target.lanes,
        "WIDEST": target.widest,
        "MATRIX_UNIT": int(target.has_matrix_unit),
        "MOST_THREADS": MOST_THREADS,
        "ERF_SERIES": ", ".join(map(repr, ERF_SERIES)),
        "ERF_TABLE": _erf_table(),
    }
    lines = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    headers = map(_read, ["vector.h", "formats.h", "element.h", "types.h", "library.h"])
    return "\n".join(["/* Generated by nodegen. */", lines, *headers])


@cache
def _erf_table() -> str:
    """Row n holds erf's n-th Taylor coefficient at 0, 1/8, ..., 31/8, as two vectors."""
    at = np.arange(32) / 8
    slope = np.array([2 / math.sqrt(math.pi) * math.exp(-x * x) for x in at])
    rows = [np.array([math.erf(x) for x in at])]
    for n in range(5):
        rows.append(slope * hermval(-at, [0] * n + [1]) / math.factorial(n + 1))
    halves = np.array(rows, np.float32).reshape(6, 2, 16) + 0
    braced = [", ".join(f"{{{', '.join(map(str, half))}}}" for half in row) for row in halves]
    return ", ".join(f"\\\n  {{{row}}}" for row in braced)


@cache
def _read(name: str) -> str:
    return (_HERE / "library" / name).read_text(encoding="utf-8")


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        finalize=_c_text,
    )
    environment.filters.update(
        single=_single, double=_double, offset=_offset, c=_c_text, listed=_listed
    )
    environment.filters.update(ctype=ctype, holder=holder, literal=literal, storage=storage)
    environment.tests.update(varying=lambda value: isinstance(value, Size), same=same)
    return environment


@jinja2.pass_context
def _c_text(context: Context, value: object) -> object:
    return context["target"].text(value) if isinstance(value, Size) else value


@jinja2.pass_context
def _listed(context: Context, values: Iterable[object], separator: str = ", ") -> str:
    return separator.join(map(context["target"].text, values))


def _single(number: float) -> str:
    with np.errstate(over="ignore"):
        return literal(np.array(number, np.float32))


def _double(number: float) -> str:
    """For a number that is not NaN."""
    return repr(float(number)).replace("inf", "INF")


@jinja2.pass_context
def _offset(context: Context, axes: Axes, index: str) -> str:
    """The C expression for the offset of a flat index."""
    terms, inner, text = [], 1, context["target"].text
    for place, (size, stride) in reversed(list(enumerate(axes))):
        if not same(stride, 0):
            term = index if same(inner, 1) else f"{index} / {text(inner)}"
            term = f"{term} % {text(size)}" if place > 0 else term
            terms.append(term if same(stride, 1) else f"{term} * {text(stride)}")
        inner *= size
    return " + ".join(reversed(terms)) or "0"
