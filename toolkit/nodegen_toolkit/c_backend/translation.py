"""Turns a program's instructions into C functions, without building them."""

from typing import NamedTuple

from nodegen_runtime import Instruction, IRFunction, backend_kernels
from nodegen_runtime.ir.function import dims_of_instruction
from nodegen_toolkit.c_backend import source
from nodegen_toolkit.c_backend.planners.plans import Kernel, Target, parts
from nodegen_toolkit.c_backend.toolchain import Unit
from nodegen_toolkit.c_backend.units import program_unit

_KERNELS_PER_UNIT = 6
"""Fewer than these are not worth another compiler process."""


class CFunction(NamedTuple):
    """A kernel's C. One that `is_scalar` has loops for the compiler to vectorize."""

    name: str
    text: str
    is_scalar: bool


class Functions:
    """Renders kernels as C functions. Instructions that differ only in their buffers share one.

    With `has_sized_entries`, one whose sizes vary also has the entry point `<name>_sized`.
    """

    def __init__(self, target: Target, prefix: str = "", *, has_sized_entries: bool = True) -> None:
        self.target, self._prefix, self._has_sized_entries = target, prefix, has_sized_entries
        self._known: dict[tuple[str, object], CFunction] = {}

    def of(self, inst: Instruction, kernel: Kernel) -> CFunction:
        dims, count = dims_of_instruction(inst), len(inst.operands)
        pieces = (
            [kernel, source.sized_entry(inst)] if dims and self._has_sized_entries else [kernel]
        )
        # Rendering sizes may leave guards, which each IR needs for itself.
        key = repr((pieces, count, sorted(dims))), inst.parent if dims else None
        if key not in self._known:
            name = f"{self._prefix}{kernel.template}_{len(self._known)}"
            text = "".join(source.render(each, name, count, self.target, dims) for each in pieces)
            self._known[key] = CFunction(name, text, kernel.template in source.SCALAR_TEMPLATES)
        return self._known[key]


class Translation:
    """The C of an IR function.

    `kernels` has the plan of each instruction that runs in C, and `functions` has its text.
    `factors` names the kinds of product whose tiles they call.
    """

    def __init__(self, ir: IRFunction, functions: Functions) -> None:
        self._target, planners = functions.target, backend_kernels(ir, "c")
        plans = {
            inst: source.plan(inst, planners.get(type(inst)), self._target) for inst in ir.body
        }
        self.kernels = {inst: kernel for inst, kernel in plans.items() if kernel is not None}
        self.factors = list({name: None for each in self.kernels.values() for name in each.factors})
        self.functions = {inst: functions.of(inst, kernel) for inst, kernel in self.kernels.items()}

    @property
    def text(self) -> str:
        """All kernels as one file."""
        texts = self._texts(is_scalar=False) + self._texts(is_scalar=True)
        return program_unit(texts, self._target).text

    def units(self, processes: int) -> list[Unit]:
        """The kernels, dealt into files that so many compiler processes can build at once."""
        units = []
        for is_scalar in (False, True):
            texts = self._texts(is_scalar=is_scalar)
            count = min(parts(len(texts), _KERNELS_PER_UNIT), processes)
            for start in range(count):
                units.append(
                    program_unit(texts[start::count], self._target, has_elements=is_scalar)
                )
        return units

    def _texts(self, *, is_scalar: bool) -> list[str]:
        distinct = dict.fromkeys(self.functions.values())
        return [each.text for each in distinct if each.is_scalar == is_scalar]
