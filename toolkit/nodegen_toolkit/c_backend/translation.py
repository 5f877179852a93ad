"""Turns a program's instructions into C files, without building them."""

from nodegen_runtime import Instruction, IRFunction, backend_kernels
from nodegen_runtime.tooling import dims_of_instruction
from nodegen_toolkit.c_backend import source
from nodegen_toolkit.c_backend.planners.plans import Target, parts
from nodegen_toolkit.c_backend.toolchain import Unit

_KERNELS_PER_UNIT = 6
"""Fewer than these are not worth another compiler process."""


class Translation:
    """`kernels` and `names` have the instructions that run in C, and `factors` what they use.

    Instructions that differ only in their buffers share one C function.
    """

    def __init__(self, ir: IRFunction, target: Target) -> None:
        planners = backend_kernels(ir, "c")
        plans = {inst: source.plan(inst, planners.get(type(inst)), target) for inst in ir.body}
        self.kernels = {inst: kernel for inst, kernel in plans.items() if kernel is not None}
        self.factors = list({name: None for each in self.kernels.values() for name in each.factors})
        self.names: dict[Instruction, str] = {}
        self._target = target
        self._vector_texts: list[str] = []
        self._scalar_texts: list[str] = []
        names: dict[str, str] = {}
        for inst, kernel in self.kernels.items():
            dims, count = dims_of_instruction(inst), len(inst.operands)
            pieces = [kernel, source.sized_entry(inst)] if dims else [kernel]
            key = repr((pieces, count, sorted(dims)))
            if key not in names:
                names[key] = f"{kernel.template}_{len(names)}"
                text = "".join(source.render(p, names[key], count, target, dims) for p in pieces)
                is_scalar = kernel.template in source.SCALAR_TEMPLATES
                (self._scalar_texts if is_scalar else self._vector_texts).append(text)
            self.names[inst] = names[key]

    @property
    def text(self) -> str:
        """All kernels as one file."""
        return source.program_unit(self._vector_texts + self._scalar_texts, self._target).text

    def units(self, processes: int) -> list[Unit]:
        """The kernels in files for so many compilers to build at once."""
        units = []
        for texts in (self._vector_texts, self._scalar_texts):
            count = min(parts(len(texts), _KERNELS_PER_UNIT), processes)
            is_scalar = texts is self._scalar_texts
            for start in range(count):
                units.append(
                    source.program_unit(texts[start::count], self._target, has_elements=is_scalar)
                )
        return units
