"""Compiles a function whose sizes vary: for its examples, and again when a guard breaks."""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from nodegen_runtime.errors import FORMULA_ERRORS, CompileError, GraphError, SizeError
from nodegen_runtime.execution.frame import Binder
from nodegen_runtime.execution.variant import Variant
from nodegen_runtime.graph.module import Function
from nodegen_runtime.graph.resizing import dims_of, found_dims, require_guards, resized
from nodegen_runtime.ir.function import Interface, IRFunction
from nodegen_runtime.sizes.holders import dims_in
from nodegen_runtime.sizes.recording import Recording
from nodegen_runtime.sizes.size import Dim, Guard
from nodegen_runtime.tensor import Array

Build: TypeAlias = Callable[[Function], tuple[IRFunction, Binder]]
"""Runs the passes on a function, where it is, and loads the result."""
Probe: TypeAlias = Callable[[Function, Mapping[str, int], Mapping[str, Array]], dict[str, int]]
"""Gives all the sizes of a run, from the first ones and the arrays."""


class VariantMaker:
    """Compiles a variant of one function for the sizes that it is called with.

    `is_general` says whether the backend takes sizes that vary. `dims` replace the function's own
    Dims of their names.
    """

    def __init__(
        self,
        function: Function,
        build: Build,
        probe: Probe | None,
        *,
        is_general: bool,
        dims: Mapping[str, Dim] | None = None,
    ) -> None:
        self._function, self._build, self._probe = function, build, probe
        self._is_general = is_general
        self._dims, self._found = {**dims_of(function), **(dims or {})}, found_dims(function)

    def interface(self) -> Interface:
        """The function's placeholders.

        One that nothing reads is an input if it alone tells a size.
        """
        function = self._function
        accepted = function.module.placeholder_types
        inputs, outputs = function.inputs, function.outputs
        members = [tuple(node.members.values()) for node in function.nodes]
        guarded = [guard.size for guard in function.guards]
        untold = dims_in([*members, *guarded]).keys() - self._found.keys()
        untold -= dims_in(inputs.values()).keys()
        for name, type in accepted.items():
            if name not in outputs and not untold.isdisjoint(told := dims_in([type])):
                inputs[name] = type
                untold -= told.keys()
        return Interface(inputs, outputs, accepted)

    def first(self) -> Variant:
        return self._compiled({name: dim.example for name, dim in self._dims.items()}, set(), [])

    def __call__(self, sizes: Mapping[str, int], arrays: Mapping[str, Array]) -> Variant:
        reasons: list[Guard] = []
        try:
            if self._probe is not None and not self._found.keys() <= sizes.keys():
                require_guards(self._function, sizes)
                sizes = self._probe(self._function, sizes, arrays)
            # Code for one element or none is simpler and faster.
            trivial = {name for name, size in sizes.items() if size <= 1}
            trivial |= {name for name, dim in self._dims.items() if dim.min == dim.max}
            examples = {name: sizes.get(name, dim.example) for name, dim in self._dims.items()}
            return self._compiled(examples, trivial - self._found.keys(), reasons)
        except GraphError as error:
            refused = refusal(sizes, error)
            refused._guards = tuple(reasons)
            raise refused from None

    def _compiled(
        self, examples: Mapping[str, int], fixed: set[str], reasons: list[Guard]
    ) -> Variant:
        """If it raises GraphError, `reasons` gets the guards under which it always does."""
        first: Exception | None = None
        if self._is_general:
            try:
                return self._compiled_with(examples, fixed, reasons)
            except (*FORMULA_ERRORS, AttributeError, CompileError) as error:
                # A lowering, a rule or an IRGen case may take nothing but plain integers.
                first = error
        all_fixed: list[Guard] = []
        try:
            return self._compiled_with(examples, set(examples), all_fixed)
        except GraphError as error:
            is_alike = first and type(first.__cause__) is type(error.__cause__)
            if not (is_alike and isinstance(first, GraphError)):
                reasons[:] = all_fixed
            raise

    def _compiled_with(
        self, examples: Mapping[str, int], fixed: set[str], reasons: list[Guard]
    ) -> Variant:
        while True:
            sizes = {n: self._size(n, size, is_fixed=n in fixed) for n, size in examples.items()}
            try:
                with Recording() as recording:
                    work = resized(self._function, sizes)
                    pinned = {_pinned(guard) for guard in recording.guards} - {""}
                    if pinned:
                        fixed = fixed | pinned
                        continue
                    ir, binder = self._build(work)
            except GraphError:
                reasons += [Guard(self._dims[n] - examples[n], "==") for n in sorted(fixed)]
                reasons += recording.guards | recording.dropped
                raise
            ir.guards.update(recording.guards)
            return Variant(ir, binder, {name: examples[name] for name in fixed}, self._dims)

    def _size(self, name: str, example: int, *, is_fixed: bool) -> Any:
        """What stands for a Dim in a variant: a Dim with this example, or a fixed integer.

        A fixed size that a node finds stays a Dim, with equal bounds, since that node has to name
        it.
        """
        if not is_fixed:
            dim = self._dims[name]
            return Dim(name, dim.max, min=dim.min, example=example)
        return Dim(name, example, min=example) if name in self._found else example


def _pinned(guard: Guard) -> str:
    """The name of the Dim to which a guard leaves one size, if there is one."""
    atoms = [monomial for monomial in guard.size.terms if monomial]
    is_simple = len(atoms) == len(atoms[0]) == 1 and atoms[0][0].kind == "dim"
    return next(iter(guard.size.dims)) if is_simple and guard.relation == "==" else ""


def refusal(sizes: Mapping[str, int], error: GraphError) -> SizeError:
    listed = ", ".join(f"{name} = {size}" for name, size in sizes.items())
    return SizeError(f"the function does not take {listed}: {error}")
