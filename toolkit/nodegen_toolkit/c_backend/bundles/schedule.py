"""Turns a function, and those that it calls, into C functions with a variant for each guard."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import nodegen_runtime as rt
from nodegen_ops import AssertNode
from nodegen_runtime.graph.copying import found_dims, pruned
from nodegen_runtime.names import Names
from nodegen_runtime.sizes.guards import Guard
from nodegen_runtime.sizes.holders import dims_in
from nodegen_toolkit.c_backend.bundles import control
from nodegen_toolkit.c_backend.bundles.bounds import (
    Ranges,
    at,
    bounded_dims,
    check_bytes,
    least,
    most,
)
from nodegen_toolkit.c_backend.bundles.instructions import Instructions
from nodegen_toolkit.c_backend.bundles.offloading import Device
from nodegen_toolkit.c_backend.bundles.statements import Statements
from nodegen_toolkit.c_backend.bundles.text import has_formula, identifier, quoted, size_text
from nodegen_toolkit.c_backend.bundles.variants import Variant, variants_of
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile
from nodegen_toolkit.c_backend.planners.plans import in_lines


class Routine(NamedTuple):
    """A function in C, which tries the statements of its `variants` in turn.

    The caller sets the sizes of the Dims `given`, and the function sets those of `found`. Under the
    C condition `is_idle`, all its results are empty and it has nothing to do.

    `kept` lists the state tensors that are copied aside, so that each variant starts from the same
    state. An entry has the tensor's place, the offset of its copy and its bytes as C.
    """

    name: str
    title: str
    tensors: dict[str, rt.TensorType]
    given: list[rt.Dim]
    found: list[rt.Dim]
    is_idle: str
    variants: list[list[str]]
    kept: list[tuple[int, int, str]]
    memory_bytes: int


class Schedule:
    """The C functions of a bundle. Each of `routines` comes after those that it calls.

    `dims` names the entries of the C table of sizes. It starts with those that kernels know.
    """

    def __init__(
        self,
        function: rt.Function,
        backend: rt.Backend,
        weights: WeightsFile,
        bounds: Ranges,
        dims: Sequence[str],
        device: Device | None,
    ) -> None:
        self._function, self._backend, self._bounds = function, backend, bounds
        self.dims, self._names = list(dims), Names()
        for name in dims:
            self._names.unique(name)
        self._callees: dict[tuple[rt.Function, tuple[str, ...]], control.Callee] = {}
        self.routines: list[Routine] = []
        self.instructions = Instructions(weights, self._callee, device)
        self.refusals: list[str] = []
        self._add(function, _tensors_of(function), {})

    @property
    def memory_bytes(self) -> int:
        """The scratch memory and then the last routine's. C has no empty arrays."""
        return in_lines(max(self.instructions.scratch_bytes + self.routines[-1].memory_bytes, 1))

    def _add(
        self,
        function: rt.Function,
        tensors: Mapping[str, rt.TensorType],
        given: Mapping[str, rt.Dim],
    ) -> Routine:
        """Add a function's routine.

        `tensors` has its placeholders in their order, and `given` the Dims that its caller bounds.
        """
        dims, work = bounded_dims(function, self._bounds, given), pruned(function)
        work.opsets = {**self._function.opsets, **work.opsets}
        for name, type in tensors.items():
            if has_formula(type.nbytes):
                check_bytes(f"the tensor {name!r}", most(at(type.nbytes, dims)))
        found = {name: dims[name] for name in found_dims(work)}
        known = {name: dim for name, dim in dims.items() if name not in found}
        counts = _result_counts(work, dims)
        may_idle = not any(map(least, counts))
        idle = [Guard(each, "==") for each in counts if isinstance(each, rt.Size)]
        write = partial(self.instructions.statements, tensors=list(tensors), given=list(known))
        variants, refusals = variants_of(
            work, dims, self._backend, idle if may_idle else None, write
        )
        written = [each for _, each in variants]
        self.refusals += [*refusals, *(each for out in written for each in out.refusals)]
        types = self._stated(tensors, dims, variants)

        # A variant may refuse a size that it finds only after it has changed the state.
        may_start_again = bool(found) and len(variants) > 1
        state = work.inputs.keys() & work.outputs.keys() if may_start_again else set()
        kept, memory_bytes = _kept(types, state, max(each.memory_bytes for each in written))
        check_bytes(f"the memory of {function.name!r}", memory_bytes)
        emptiness = dict.fromkeys(f"{size_text(count)} == 0" for count in counts)
        told = {n: dim for n, dim in dims_in(types.values()).items() if n not in dims}
        routine = Routine(
            name=f"function_{len(self.routines)}",
            title=quoted(function.name),
            tensors=types,
            given=list(known.values()),
            found=[*found.values(), *told.values()],
            is_idle=" && ".join(emptiness) if may_idle else "",
            variants=[each.lines for each in written],
            kept=kept,
            memory_bytes=memory_bytes,
        )
        self.routines.append(routine)
        return routine

    def _stated(
        self,
        tensors: Mapping[str, rt.TensorType],
        dims: Mapping[str, rt.Dim],
        variants: list[tuple[Variant, Statements]],
    ) -> dict[str, rt.TensorType]:
        """The types on bounded Dims. A size with no formula gets a Dim that each variant sets."""

        def told(tensor: str, axis: int) -> rt.Dim:
            name, sizes = self._names.unique(f"axis{axis}_of_{identifier(tensor)}"), [0]
            self.dims.append(name)
            for variant, out in variants:
                for weight in variant.ir.placeholders:
                    if weight.placeholder == tensor:
                        sizes.append(weight.shape[axis])
                        out.line(f"sizes[DIM_{name}] = {size_text(sizes[-1])};")
            return rt.Dim(name, max(map(most, sizes)))

        types = {}
        for name, (dtype, shape) in tensors.items():
            axes = enumerate(shape)
            sizes = [at(each, dims) if has_formula(each) else told(name, i) for i, each in axes]
            types[name] = rt.TensorType(dtype, sizes)
        return types

    def _callee(self, body: rt.Body, given: Mapping[str, rt.Dim]) -> control.Callee:
        key = body.function, tuple(dim.key for dim in given.values())
        if key not in self._callees:
            routine = self._add(body.function, body.parameters | body.results, given)
            results = [routine.tensors[name] for name in body.results]
            self._callees[key] = control.Callee(routine.name, results, routine.memory_bytes)
        return self._callees[key]


def _kept(
    tensors: Mapping[str, rt.TensorType], state: Container[str], offset: int
) -> tuple[list[tuple[int, int, str]], int]:
    """Lay out a copy of each state tensor from `offset` on. Also gives where the last one ends."""
    kept = []
    for place, (name, type) in enumerate(tensors.items()):
        if name in state:
            kept.append((place, offset, size_text(type.nbytes)))
            offset += in_lines(most(type.nbytes))
    return kept, offset


def _tensors_of(function: rt.Function) -> dict[str, rt.TensorType]:
    """The inputs in the order of their placeholders, read or not, and then the other outputs."""
    inputs, outputs = function.inputs, function.outputs
    placeholders = function.module.placeholders.items()
    fed = {name: node.type for name, node in placeholders if name in inputs or name not in outputs}
    return fed | outputs


def _result_counts(function: rt.Function, dims: Mapping[str, rt.Dim]) -> list[int]:
    """How many elements each result has, or just a 1 if only a run can tell the outcome."""
    counts = [type.size for type in function.outputs.values()]
    may_fail = any(isinstance(node, AssertNode) for node in function.nodes)
    if not counts or function.size_finders or may_fail or not all(map(has_formula, counts)):
        return [1]
    return [at(count, dims) for count in counts]
