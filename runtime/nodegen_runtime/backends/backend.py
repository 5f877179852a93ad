"""The backend interface. Its defaults are the NumPy interpreter."""

from collections.abc import Sequence

from nodegen_runtime.errors import CompileError, GraphError
from nodegen_runtime.graph.function import Function
from nodegen_runtime.graph.node import Node
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.ir.instruction import Instruction, Step
from nodegen_runtime.ir.irgen import IRGen
from nodegen_runtime.tensor import Array


class Executor:
    """Binds the instructions of one program to memory. This one runs their NumPy kernels."""

    def bind(self, inst: Instruction, arrays: Sequence[Array]) -> Step:
        """A call that runs `inst` on one array per operand. Each frame of memory asks once."""
        return inst.bind(arrays)

    def engine(self, inst: Instruction) -> str:
        """What the profile says ran the instruction."""
        return "numpy"


class Backend:
    """The hooks of a compilation, in the order in which they are called."""

    name = "interpreter"
    """Selects the nodes, IRGen cases and rewrites whose spec has this `backend`."""

    def should_lower(self, node: Node, has_case: bool) -> bool:
        """Whether to replace a node by its lowering. `has_case` says if IRGen could take it."""
        return not has_case

    def transform(self, function: Function) -> None:
        """Change the graph after all rewrites. Called only when optimizing."""

    def generate(self, irgen: IRGen, node: Node) -> bool:
        """Emit a node's instructions and return True, or leave it to its IRGen case."""
        return False

    def verify(self, ir: IRFunction) -> None:
        """Raise CompileError if the backend cannot run this IR."""
        for inst in ir:
            if not inst.is_canonical and inst.only_backend != self.name:
                raise CompileError(f"{inst} is for backend {inst.only_backend!r} alone")
            try:
                inst.check_for_backend()
            except GraphError as error:
                raise CompileError(f"{inst.kind}: {error}\n{inst.in_context()}") from None

    def load(self, ir: IRFunction) -> Executor:
        """Prepare the final IR for running."""
        return Executor()
