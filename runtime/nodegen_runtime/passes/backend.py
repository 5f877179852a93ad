"""The backend interface. Its defaults are the NumPy interpreter."""

from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias

from nodegen_runtime.errors import CompileError, GraphError, choices
from nodegen_runtime.execution.executor import Executor
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.node import Node, Value
from nodegen_runtime.ir.function import IRFunction
from nodegen_runtime.opsets.irgen import IRGen
from nodegen_runtime.opsets.opset import OpSet, Rule, import_name, opsets_of
from nodegen_runtime.passes.kinds import Pass
from nodegen_runtime.pickling import reduced_instance

Veto: TypeAlias = Callable[[Node, Sequence[Value], Sequence[Node]], bool]
"""Whether to refuse a rewrite, given its root, the values that replace that, and the new nodes."""


class Backend:
    """Decides which passes run, which instructions a node becomes, and what runs them.

    Extend it, and override what you need. The defaults are the NumPy interpreter. The hooks are
    listed in the order in which a compilation calls them.
    """

    name = "interpreter"
    """Selects the nodes, IRGen cases, kernels, stages and rules that specs give this backend."""

    own_opsets: Sequence[OpSet] = ()
    """Op sets that the backend needs, whether or not the function was built with them."""

    takes_varying_sizes: bool = True
    """Whether the hooks and the executor can work with a `Size`.

    If not, the function is compiled on plain integers for each set of sizes that it meets. A
    subclass that defines anything else has False until it sets this, since its code may need them.
    """

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        nearest = next(vars(each) for each in cls.__mro__ if _defines_anything(each))
        if "takes_varying_sizes" not in nearest:
            cls.takes_varying_sizes = False

    def edit_pipeline(self, passes: list[Pass]) -> Sequence[Pass]:
        """Return the passes to run, given the standard ones with the packs' stages among them.

        It may add, remove and reorder passes, but must keep `irgen`.
        """
        return passes

    def should_apply(self, rule: Rule) -> bool:
        """Whether to use a rule. Those of other backends are never offered."""
        return True

    def _vetoes(self, function: Function) -> Veto | None:
        """A test for the single rewrites that would do the backend harm, if there can be any."""
        return None

    def should_lower(self, node: Node, has_case: bool) -> bool:
        """Whether to replace a node by its lowering. `has_case` says if IRGen could take it."""
        return not has_case

    def transform(self, function: Function) -> None:
        """Change the graph after all rewrites. Called only when optimizing."""

    def order_nodes(self, scheduled: list[Node]) -> list[Node]:
        """Return the order in which nodes become instructions, given the scheduler's order.

        Each node must stay after those that it reads, and side effects must keep their order.
        """
        return scheduled

    def generate(self, irgen: IRGen, node: Node) -> bool:
        """Emit a node's instructions and return True, or return False to use its IRGen case."""
        return False

    def verify(self, ir: IRFunction) -> None:
        """Raise CompileError if the backend cannot run this IR."""
        verify_for_backends(ir, [self.name])

    def load(self, ir: IRFunction) -> Executor:
        """Prepare the final IR for running, and return the executor of its instructions."""
        return Executor()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return reduced_instance(self, protocol)


def _defines_anything(cls: type) -> bool:
    return any(name == "__init__" or not name.startswith("__") for name in vars(cls))


def verify_for_backends(ir: IRFunction, names: Collection[str]) -> None:
    """Check an IR function for the backends with these `names`.

    Raises CompileError if an instruction belongs to another backend, or fails its `backend_verify`
    checks.
    """
    for inst in ir:
        if not inst.is_canonical and inst.only_backend not in names:
            raise CompileError(f"{inst} is for backend {inst.only_backend!r} alone")
        try:
            inst.check_for_backend()
        except GraphError as error:
            raise CompileError(f"{inst.kind}: {error}\n{inst.in_context()}") from None


def find_backend(subject: Function | IRFunction, backend: str | Backend) -> Backend:
    """The backend that `compile` would use for a function or for IR.

    That is `backend` itself, or a new one of the class that an attached op set has under that name.
    Raises CompileError for an unknown name, or a class that is listed under another name.
    """
    opsets = opsets_of(subject)
    paths = {Backend.name: f"{Backend.__module__}.Backend"}
    for opset in opsets:
        paths.update(opset.backends)
    if isinstance(backend, Backend):
        found, own_path = backend, f"{type(backend).__module__}.{type(backend).__qualname__}"
        listed = [name for name, path in paths.items() if path == own_path]
    elif backend in paths:
        found, listed = import_name(paths[backend])(), [backend]
    else:
        raise CompileError(f"no backend is named {backend!r}; {choices(backend, paths)}")
    for name in listed:
        if name != found.name and any(_names_backend(opset, name) for opset in opsets):
            raise CompileError(name_mismatch(name, paths[name], found.name))
    return found


def _names_backend(opset: OpSet, name: str) -> bool:
    entries = [*opset.cases, *opset.kernels, *opset.stages, *opset.rules]
    return any(getattr(entry, "backend", None) == name for entry in entries)


def name_mismatch(listed: str, path: str, name: str) -> str:
    return (
        f"`backends` lists {path} as {listed!r}, but its `name` is {name!r}, so what the specs"
        f" give backend {listed!r} is left out; set `name = {listed!r}` in the class"
    )
