"""Chooses each instruction's kernel and renders C. Only numbers reach it, never a model's names."""

from collections.abc import Callable, Collection, Iterable
from functools import cache
from pathlib import Path
from typing import TypeAlias

import jinja2
import numpy as np
from jinja2.runtime import Context

from nodegen_runtime import Body, CopyInst, Instruction, Size, byte_range, fused_activation
from nodegen_runtime.execution.frame import on_integers
from nodegen_runtime.ir.function import dims_of_instruction
from nodegen_runtime.members import new_dims
from nodegen_runtime.opsets.instructions import ElementInstruction
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.c_backend.formulas.expressions import ctype, literal, scalar_lines
from nodegen_toolkit.c_backend.formulas.vectors import holder, storage
from nodegen_toolkit.c_backend.planners import copies, elements, streams
from nodegen_toolkit.c_backend.planners.plans import Kernel, Target
from nodegen_toolkit.c_backend.planners.strides import Axes

_HERE = Path(__file__).parent
SCALAR_TEMPLATES = {
    "element",
    "fft",
    "resize_taps",
    "running",
    "scalar_loop",
    "scalar_softmax",
    "scatter",
    "topk",
    "topk_grad",
}
"""These write scalar loops for the compiler to vectorize, which need flags of their own."""
_PLAIN_TEMPLATES = {*SCALAR_TEMPLATES, "copy", "custom", "unpool"}
"""These use no vector types, so a plain bundle can have them."""
Planner: TypeAlias = Callable[[Instruction, Target], Kernel | str | None]
"""What a spec's `kernels` key names. A string is the body of the C function."""


def plan(inst: Instruction, planner: Planner | None, target: Target) -> Kernel | None:
    """The instruction's C form, if it has one. `planner` is the one that a spec names.

    An `element` formula serves where the planner gives no kernel that the target can use.
    """
    is_empty = any(same(buffer.size, 0) for buffer in inst.inputs + inst.outputs)
    if is_empty and inst.numpy_kernel is not None:
        return None
    kernel = _planned(inst, planner, target) if planner else _derived_kernel(inst, target)
    if kernel is not None and (not target.is_plain or kernel.template in _PLAIN_TEMPLATES):
        return kernel
    return elements.kernel(inst, target) if isinstance(inst, ElementInstruction) else None


def _planned(inst: Instruction, planner: Planner, target: Target) -> Kernel | None:
    if new_dims(inst) or any(isinstance(member, Body) for member in inst.members.values()):
        return None
    dims = dims_of_instruction(inst)
    if dims and not getattr(planner, "takes_varying_sizes", False):
        inst = on_integers(inst, {name: int(dim) for name, dim in dims.items()})
    found = planner(inst, target)
    return _custom_kernel(inst, found) if isinstance(found, str) else found


def _custom_kernel(inst: Instruction, body: str) -> Kernel:
    """The C that a user's planner gave, followed by the instruction's epilogue if it has one."""
    epilogue, result = fused_activation(inst), inst.operands[0]
    lines = scalar_lines(epilogue.term(result.dtype)) if epilogue else ()
    settings = {"epilogue": lines, "type": ctype(result.dtype), "count": result.size}
    return Kernel("custom", {"body": body, **settings})


def _derived_kernel(inst: Instruction, target: Target) -> Kernel | None:
    """The kernel of an instruction that has no planner, but is a copy or has a `compute`."""
    if type(inst) is CopyInst:
        return copies.copy(inst, target)
    return streams.compute(inst, target)


def render(kernel: Kernel, name: str, operands: int, target: Target, dims: Collection[str]) -> str:
    """The C function `int name(void **arg)` and what it needs.

    A function that uses the sizes of `dims` starts with the template's `sizes`, which reads them.
    """
    numbers = sorted(map(target.dims.index, dims))
    shared = {
        "name": name,
        "packed": operands,
        "scratch": kernel.scratch,
        "lanes": target.lanes,
        "threads": target.threads,
        "target": target,
        "sizes": " ".join(f"SIZE({number}, arg[{operands + 1}]);" for number in numbers),
    }
    template = _environment().get_template(f"{kernel.template}.c.j2")
    lines = template.render(shared | kernel.variables).strip().split("\n")
    return "".join(f"{line}\n" for line in lines if line.strip() or not line)


def sized_entry(inst: Instruction) -> Kernel:
    """The entry point of a kernel whose sizes vary, which adds the offsets of its views."""
    sizes = [each.size for each in inst.inputs + inst.outputs]
    counts = {size.key: size for size in sizes if isinstance(size, Size)}
    starts = [byte_range(buffer).start for buffer in inst.operands]
    offsets = [start if isinstance(start, Size) else 0 for start in starts]
    return Kernel("sized", {"counts": list(counts.values()), "offsets": offsets})


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_HERE / "templates"),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
        # A bounded cache has a lock, which a forked child might find taken.
        cache_size=-1,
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
    """The C literal of a double that is not NaN."""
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
