"""What turns instructions into calls."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType

from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.opsets.kernels import bind_kernel
from nodegen_runtime.tensor import Array


class Executor:
    """Turns the instructions of one program into calls. `Backend.load` returns one.

    This base class runs their NumPy kernels.
    """

    _backend_kernels: Mapping[type[Instruction], Callable[..., object]] = MappingProxyType({})
    """Set by `compile` from the `kernels` keys of the specs."""

    def bind(self, inst: Instruction, arrays: Sequence[Array]) -> Step:
        """Return a call without arguments that runs `inst` on one array for each operand.

        The arrays keep their places from run to run. A program binds again for each arena that it
        needs, and whenever the instruction's sizes change.
        """
        if not self._backend_kernels:
            return inst.bind(arrays)
        kernel = self._backend_kernels.get(type(inst))
        if kernel is None and inst._epilogue:
            # The epilogue may have a kernel of the backend's, though the instruction has none.
            kernel = inst.numpy_kernel
        if kernel is None:
            return inst.bind(arrays)
        return bind_kernel(inst, kernel, arrays, partial(Executor.bind, self))

    def bind_varying(
        self, inst: Instruction, roots: Sequence[Array], sizes: Array, otherwise: Step
    ) -> Step | None:
        """Return one call for all sizes of an instruction whose sizes vary, or None.

        With None, `bind` is given a copy of the instruction with plain integers whenever they
        change. The call `otherwise` runs the instruction in that way, as a fallback.

        For each operand, `roots` has the bytes of the whole buffer that it lies in, which for a
        view is the one beneath it. When the call is made, `sizes` holds an int64 for each Dim, in
        the order of `tooling.ir_dims`.
        """
        return None

    def run_ahead(self, steps: Sequence[Step]) -> Callable[[int], int] | None:
        """Return a call that takes many of the bound `steps` without Python, or None.

        The call is given an index, takes steps from there for as long as it can, and returns the
        index at which it stopped. The program takes that step itself, and calls again with the
        next.
        """
        return None

    def engine(self, inst: Instruction) -> str:
        """The word that a profile shows for what ran the instruction."""
        return "numpy"
