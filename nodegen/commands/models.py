"""What the commands that take a model share: loading, inputs, compiling and profiling."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

import nodegen_runtime as rt
from nodegen.commands.subjects import TEXT_SUFFIX, Subject, choose_function, import_pack, read_text
from nodegen.diagnostics import CommandError
from nodegen_runtime.execution.feeds import read_sizes
from nodegen_runtime.sizes.holders import dims_in, resolved
from nodegen_runtime.tensor import Array, DType, dtype_max, dtype_min, is_real
from nodegen_toolkit.files import stored_dtype


class Session:
    """The compiled model. `picture` is what `draw` made of it after the stage `args.stage`."""

    def __init__(self, args: Namespace, draw: Callable[[Subject], str] | None = None) -> None:
        self._args, self._given = args, read_arrays(args.input)
        statistics = rt.Statistics()
        pictures = []

        def observe(stage: str, subject: Subject) -> None:
            if draw and stage == args.stage:
                pictures.append(draw(subject))
            bar.set_description(f"compiling ({stage})")
            bar.update()

        with progress_bar(desc="loading", total=len(rt.STAGES)) as bar:
            subject = load_subject(args, dict(args.shape), self._given)
            if draw and args.stage is None:
                args.stage = "ir" if isinstance(subject, rt.IRFunction) else "graph"
            self.program = rt.compile(
                subject,
                args.backend,
                args.optimize,
                observer=observe,
                skip=args.skip,
                statistics=statistics,
            )
        if draw and not pictures:
            raise CommandError(
                f"error: {_why_absent(args, [name for name, _ in statistics.passes])}"
            )
        if args.statistics:
            print(statistics, file=sys.stderr)
        self.picture = pictures[-1] if pictures else ""

    def feeds(self) -> dict[str, Array]:
        return feeds_for(self.program.inputs, self._given, self._args.seed)

    def profile(self) -> str:
        """The table, if one was asked for. Writes the trace too."""
        if not (self._args.profile or self._args.trace):
            return ""
        feeds, profile = self.feeds(), rt.Profile(self.program.executor)
        with progress_bar(iterable=range(self._args.runs), desc="profiling") as runs:
            for _ in runs:
                self.program.run(feeds, hook=profile)
        if self._args.trace:
            profile.write_chrome_trace(self._args.trace)
        return profile.table() if self._args.profile else ""


def feeds_for(
    inputs: Mapping[str, rt.TensorType],
    given: Mapping[str, Array],
    seed: int,
    *,
    whole_bytes: bool = False,
) -> dict[str, Array]:
    """The given arrays, and random ones for the other inputs.

    Random integers are 0 or 1, which suits indices and masks. With `whole_bytes`, those of up to
    8 bits cover their range.
    """
    random, feeds = np.random.default_rng(seed), dict(given)
    sizes = _sizes_for(inputs, given)
    for name, type in inputs.items():
        dtype, shape = resolved(type, sizes)
        if name in feeds:
            feeds[name] = _as_before_storing(feeds[name], dtype)
        elif is_real(dtype):
            feeds[name] = np.asarray(random.standard_normal(shape)).astype(dtype)
        else:
            is_whole = whole_bytes and dtype.itemsize == 1
            least, greatest = (dtype_min(dtype), dtype_max(dtype)) if is_whole else (0, 1)
            feeds[name] = np.asarray(random.integers(least, greatest + 1, shape)).astype(dtype)
    return feeds


def _sizes_for(inputs: Mapping[str, rt.TensorType], given: Mapping[str, Array]) -> dict[str, int]:
    """Each Dim has the size that a given array tells, or else its example."""
    examples = {name: dim.example for name, dim in dims_in(inputs.values()).items()}
    # The run refuses the others, and says why.
    fitting = {n: a for n, a in given.items() if n in inputs and a.ndim == inputs[n].ndim}
    return examples | read_sizes(inputs, fitting, {})


def _as_before_storing(array: Array, dtype: DType) -> Array:
    """A file holds some types in wider ones. They are narrowed again if that loses nothing."""
    if array.dtype == dtype or array.dtype != stored_dtype(dtype):
        return array
    with np.errstate(all="ignore"):
        narrowed = array.astype(dtype)
    return (
        narrowed if np.array_equal(narrowed.astype(array.dtype), array, equal_nan=True) else array
    )


def load_subject(args: Namespace, shapes: dict[str, Any], feeds: dict[str, Array]) -> Subject:
    packs = [import_pack(name) for name in args.pack]
    if args.model.suffix == TEXT_SUFFIX:
        if args.shape:
            raise CommandError("error: a text has its shapes already, so it takes no --shape")
        found = read_text(str(args.model), packs, args.backend)
        return found if isinstance(found, rt.IRFunction) else choose_function(found, args.function)
    import nodegen_ops.onnx
    from nodegen_toolkit.onnx import load

    dialect = nodegen_ops.onnx.DIALECT.with_packs(packs)
    module = load(dialect, args.model, shapes, (), feeds)
    function = choose_function(module, args.function)
    for opset in dialect.opsets.values():
        function.attach(opset)
    return function


def declared_shapes(path: Path) -> dict[str, list[int | str] | None]:
    """What a standard model says of its inputs. A text or a saved module leaves nothing open."""
    if path.suffix == TEXT_SUFFIX:
        return {}
    from nodegen_toolkit.onnx import files, inputs, saved

    with files.naming(path):
        model = files.read_model(path)
    if saved.is_saved_module(model):
        return {}
    return {info.name: inputs.declared_shape(info) for info in inputs.fed_inputs(model.graph)}


def require_graph(subject: Subject, model: Path, done_to: str) -> rt.Function:
    if not isinstance(subject, rt.Function):
        raise CommandError(f"{model}: error: this is IR, and only a graph can be {done_to}")
    return subject


def check_destinations(written: Iterable[Path | None], read: Iterable[Path | str | None]) -> None:
    """Refuse, before the long work starts, a file that cannot or must not be written."""
    taken = {Path(each).resolve() for each in read if each}
    for path in filter(None, written):
        if path.resolve() in taken:
            raise CommandError(f"{path}: error: the command reads or writes this file already")
        if not path.resolve().parent.is_dir():
            raise CommandError(f"{path}: error: its folder does not exist")
        taken.add(path.resolve())


def _why_absent(args: Namespace, stages: list[str]) -> str:
    if args.stage in args.skip:
        return f"stage {args.stage!r} does not run with --skip {args.stage}"
    if args.stage in rt.STAGES and not args.optimize:
        return f"stage {args.stage!r} does not run with --no-optimize"
    return f"no stage is named {args.stage!r}; the stages are {', '.join(stages)}"


def progress_bar(**options: Any) -> Any:
    """A bar on stderr, if that is a terminal."""
    from tqdm import tqdm

    return tqdm(**options, leave=False, disable=None)


def progress_on(bar: Any) -> Callable[[str, int, int], None] | None:
    """A function that shows a task and its steps on a bar, or None if the bar is hidden."""

    def show(task: str, done: int, total: int) -> None:
        if not done or (task, total) != (bar.desc, bar.total):
            bar.set_description_str(task, refresh=False)
            bar.reset(total)
        bar.update(done - bar.n)

    return None if bar.disable else show


def read_arrays(options: list[str]) -> dict[str, Array]:
    arrays = {}
    for option in options:
        name, _, file = ("", "", option) if Path(option).is_file() else option.partition("=")
        path = Path(file or option)
        with path.open("rb") as stream:
            try:
                found = np.load(stream)
                if isinstance(found, np.ndarray):
                    arrays[name or path.stem] = found
                else:
                    arrays.update({each: np.asarray(found[each]) for each in found})
            except Exception as error:
                # NumPy passes on whatever zipfile, zlib or its header parser raises.
                raise CommandError(f"{path}: error: not a .npy or .npz file: {error}") from None
        if name and not isinstance(found, np.ndarray):
            raise CommandError(f"{path}: error: a .npz file names its arrays itself")
    return arrays
