"""What turns instructions into calls."""

from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType

from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.opsets.kernels import bind_kernel
from nodegen_runtime.tensor import Array


class Executor:
    """Binds the instructions of one program to memory. This one runs their NumPy kernels."""

    _backend_kernels: Mapping[type[Instruction], Callable[..., object]] = MappingProxyType({})
    """Set by `compile` from the `kernels` keys of the specs."""

    def bind(self, inst: Instruction, arrays: Sequence[Array]) -> Step:
        """A call that runs `inst` on one array per operand. Each frame of memory asks once."""
        kernel = self._backend_kernels.get(type(inst))
        return inst.bind(arrays) if kernel is None else bind_kernel(inst, kernel, arrays)

    def engine(self, inst: Instruction) -> str:
        """What the profile says ran the instruction."""
        return "numpy"
