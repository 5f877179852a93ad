"""`compare`, and the `Comparison` that it returns."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import nodegen_runtime as rt
from nodegen_runtime.passes.backend import find_backend
from nodegen_runtime.tensor import Array
from nodegen_toolkit.copies import fixed_copy
from nodegen_toolkit.debugging import reducing
from nodegen_toolkit.debugging.findings import largest_error, output_line
from nodegen_toolkit.debugging.search import Search
from nodegen_toolkit.debugging.watching import Externals, Progress, Settings
from nodegen_toolkit.targets import Accelerator
from nodegen_toolkit.targets.compiler.network.passes import RESIDENCY
from nodegen_toolkit.targets.instruction_set import instruction_sets
from nodegen_toolkit.targets.watching import DeviceWatch

_ONLY_AS_BYTES = (
    "it goes wrong only when run from the encoded bytes, where a kernel gets the shapes and members"
    " that its `encoding` holds"
)


class Comparison:
    """What `compare` found. `str` gives the report."""

    def __init__(
        self,
        search: Search,
        expected: Mapping[str, Array],
        progress: Progress,
        sizes: Mapping[str, int],
    ) -> None:
        self._search, self._progress, self._sizes = search, progress, sizes
        self.difference = search.first_difference()
        """The first `Difference`, or None if the backend agrees with the interpreter."""
        pairs = {name: (found, expected[name]) for name, found in search.run.outputs.items()}
        self.output_errors = {name: largest_error(*pair) for name, pair in pairs.items()}
        """The largest absolute error of each output by name, over the whole run."""
        self._output_lines = [output_line(name, *pair) for name, pair in pairs.items()]

    def tensors(self) -> dict[str, tuple[Array, Array]]:
        """For each node's results by name, the array on the backend and that on the interpreter.

        A value that the backend never holds, such as one inside a fused op, is worked out from the
        nearest values that it does hold.
        """
        search = self._search
        settings = Settings("interpreter", False, (), search.settings.externals)
        reference = Search(search.source, settings, search.feeds, None, self._progress)
        found = search.arrays("collecting the backend's tensors")
        expected = reference.arrays("collecting the interpreter's tensors")
        values = [value for node in search.source.ordered() for value in node.results]
        return {value.name: (found[value], expected[value]) for value in values}

    def reduce(self) -> tuple[rt.Function, dict[str, Array]]:
        """Return a function of as few nodes as still show the difference, and feeds for it.

        Shapes and weights stay as they are. It raises `RunError` if there is no difference.
        """
        if self.difference is None:
            raise rt.RunError("the backend agrees with the interpreter, so nothing can be reduced")
        return reducing.reduce(self._search, self.difference, self._progress)

    def __str__(self) -> str:
        verdict = self.difference or "the backend agrees with the interpreter"
        sizes = ", ".join(f"{name} = {size}" for name, size in self._sizes.items())
        notes = [f"the function was compiled for just {sizes}"] if sizes else []
        return "\n".join([str(verdict), *notes, *self._output_lines])


def compare(
    function: rt.Function,
    backend: str | rt.Backend,
    feeds: Mapping[str, Array] | None = None,
    *,
    optimize: bool = True,
    skip: Iterable[str] = (),
    externals: Externals | None = None,
    tolerance: float | None = None,
    progress: Progress | None = None,
) -> Comparison:
    """Run `function` on `backend` with `feeds`, and check each node against the interpreter.

    The unoptimized interpreter computes each node from the inputs that it had on the backend, so
    errors do not pile up. The `Comparison` that is returned names the first node that differs.
    If none does, and a device ran instructions that have an encoding, the function is checked
    again with a simulator that runs their bytes.

    It raises `RunError` if nothing was checked: if an accelerator's device ran nothing, if no
    result has a specified element, or if the backend is the unoptimized interpreter itself.

    `optimize`, `skip` and `externals` are those of `rt.compile`. `tolerance` is the relative error
    that one node's floats may have, in place of their type's default, which is 1e-4 for float32.
    `progress(task, done, total)` is called as the work goes on.
    """
    if not isinstance(function, rt.Function):
        raise rt.CompileError(f"compare takes a Function, found {type(function).__name__}")
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < 1):
        raise rt.RunError(f"tolerance: expected a number from 0 to below 1, found {tolerance!r}")
    report = progress or (lambda *_: None)
    skipped = [skip] if isinstance(skip, str) else list(skip)
    settings = Settings(backend, optimize, skipped, externals or {})
    report("running the interpreter", 0, 1)
    # This also checks the feeds, and that the function itself can run.
    expected = rt.compile(function, optimize=False, externals=externals).run(feeds)
    source, sizes = fixed_copy(function, feeds or {}, settings.externals)
    own = {name: a.copy() for name, a in (feeds or {}).items() if name in source.inputs}

    def compared(on: rt.Backend, *more: str) -> Comparison:
        search = Search(
            source, settings._replace(backend=on, skip=[*skipped, *more]), own, tolerance, report
        )
        return Comparison(search, expected, report, sizes)

    chosen = find_backend(source, backend)
    watch = DeviceWatch(chosen)
    has_device = isinstance(chosen, Accelerator) or instruction_sets(source)
    comparison = compared(watch.backend if has_device else chosen)
    if comparison.difference and isinstance(chosen, Accelerator) and chosen._machine(source):
        # The tensors that stay on the device cannot be seen, which hides the layer that is wrong.
        closer = compared(watch.backend, RESIDENCY)
        comparison = closer if closer.difference else comparison
    if comparison.difference is None and watch.encoded:
        comparison = compared(DeviceWatch(chosen, watch.encoded).backend)
        if found := comparison.difference:
            comparison.difference = replace(found, details=(*found.details, _ONLY_AS_BYTES))
    if comparison.difference is None:
        _require_checked(comparison._search, chosen, watch)
    return comparison


def _require_checked(search: Search, backend: rt.Backend, watch: DeviceWatch) -> None:
    """Raise RunError if finding no difference says nothing of the backend."""
    if isinstance(backend, Accelerator) and not watch.has_run:
        reason = "every node ran on the host; `nodegen simulate` says why"
    elif type(backend) is rt.Backend and not search.settings.optimize and not watch.encoded:
        reason = "the backend is the unoptimized interpreter itself"
    elif not search.has_compared:
        reason = "each result is empty, or unspecified as that of a skipped or `unique` node is"
    else:
        return
    raise rt.RunError(f"nothing was checked: {reason}")
