"""What turns instructions into calls."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType

from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.opsets.kernels import bind_kernel, fused_activation
from nodegen_runtime.tensor import Array


class Executor:
    """Binds the instructions of one program to memory. This one runs their NumPy kernels."""

    _backend_kernels: Mapping[type[Instruction], Callable[..., object]] = MappingProxyType({})
    """Set by `compile` from the `kernels` keys of the specs."""

    def bind(self, inst: Instruction, arrays: Sequence[Array]) -> Step:
        """A call that runs `inst` on one array per operand. Each frame of memory asks once."""
        if not self._backend_kernels:
            return inst.bind(arrays)
        kernel = self._backend_kernels.get(type(inst))
        if kernel is None and fused_activation(inst):
            # The activation may have a kernel of the backend's, though the instruction has none.
            kernel = inst.numpy_kernel
        if kernel is None:
            return inst.bind(arrays)
        return bind_kernel(inst, kernel, arrays, partial(Executor.bind, self))

    def bind_varying(
        self, inst: Instruction, roots: Sequence[Array], sizes: Array, otherwise: Step
    ) -> Step | None:
        """A call for all sizes, of an instruction that has some that vary.

        `roots` has the bytes of each operand's root, as `byte_range` names it. When the call is
        made, `sizes` holds an int64 for each of `ir_dims`. Given None, the frame passes `bind` a
        copy of the instruction with plain integers whenever they change. `otherwise` does that too.
        """
        return None

    def run_ahead(self, steps: Sequence[Step]) -> Callable[[int], int] | None:
        """A call that takes a frame's steps without Python, from an index for as long as it can.

        It gives the index of the step that it stopped at, which the frame then takes itself.
        """
        return None

    def engine(self, inst: Instruction) -> str:
        """What the profile says ran the instruction."""
        return "numpy"
