"""What the commands that take a model share: loading, inputs, compiling and profiling."""

import sys
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

import nodegen_runtime as rt
from nodegen.diagnostics import CommandError
from nodegen_runtime.errors import choices
from nodegen_runtime.tensor import FLOAT, Array

Subject = rt.Function | rt.IRFunction


@contextmanager
def reporting() -> Iterator[None]:
    try:
        yield
    except (rt.NodegenError, MemoryError) as error:
        raise CommandError(f"error: {error}") from None


class Session:
    """The compiled model. `picture` is what `draw` made of it after the stage `args.stage`."""

    def __init__(self, args: Namespace, draw: Callable[[Subject], str] | None = None) -> None:
        import nodegen_ops.onnx
        from nodegen_runtime.onnx import load

        if draw and args.stage not in rt.STAGES:
            known = ", ".join(rt.STAGES)
            raise CommandError(f"error: no stage is named {args.stage!r}; the stages are {known}")
        self._args, self._given = args, _read_inputs(args.input)
        dialect = nodegen_ops.onnx.DIALECT.with_packs(map(_import_pack, args.pack))
        pictures = []

        def observe(stage: str, subject: Subject) -> None:
            if draw and stage == args.stage:
                pictures.append(draw(subject))
            bar.set_description(f"compiling ({stage})")
            bar.update()

        with _progress(desc="loading", total=len(rt.STAGES)) as bar:
            module = load(dialect, args.model, dict(args.shape), (), self._given)
            function = _choose(module, args.function)
            for opset in dialect.opsets.values():
                function.attach(opset)
            self.program = rt.compile(function, args.backend, args.optimize, observer=observe)
        if draw and not pictures:
            raise CommandError(f"error: stage {args.stage!r} does not run with --no-optimize")
        self.picture = "".join(pictures)

    def feeds(self) -> dict[str, Array]:
        """Random integers are 0 or 1, which suits indices and masks."""
        random, feeds = np.random.default_rng(self._args.seed), dict(self._given)
        for name, (dtype, shape) in self.program.inputs.items():
            if name not in feeds:
                is_float = dtype in FLOAT
                drawn = random.standard_normal(shape) if is_float else random.integers(0, 2, shape)
                feeds[name] = np.asarray(drawn).astype(dtype)
        return feeds

    def profile(self) -> str:
        """The table, if one was asked for. Writes the trace too."""
        if not (self._args.profile or self._args.trace):
            return ""
        feeds, profile = self.feeds(), rt.Profile(self.program.executor)
        with _progress(iterable=range(self._args.runs), desc="profiling") as runs:
            for _ in runs:
                self.program.run(feeds, hook=profile)
        if self._args.trace:
            profile.write_chrome_trace(self._args.trace)
        return profile.table() if self._args.profile else ""


def _progress(**options: Any) -> Any:
    """A bar on stderr, if that is a terminal."""
    from tqdm import tqdm

    return tqdm(**options, leave=False, disable=None)


def _import_pack(name: str) -> ModuleType:
    sys.path.insert(0, str(Path.cwd()))
    try:
        return import_module(name)
    except (ImportError, TypeError, ValueError) as error:
        raise CommandError(f"error: cannot import the pack {name!r}: {error}") from None


def _choose(module: rt.Module, name: str | None) -> rt.Function:
    functions = module.functions
    if name is None:
        name = next(iter(functions)) if len(functions) == 1 else "main"
    if name not in functions:
        known = choices(name, functions)
        raise CommandError(f"error: no function is named {name!r}, so use --function; {known}")
    return functions[name]


def _read_inputs(options: list[str]) -> dict[str, Array]:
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
