"""A model that the Backend API has checked. It is imported and compiled on first use."""

import ctypes
import itertools
import threading
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx.backend import base

from nodegen_runtime import Dim, ModelError, Program, RunError, SizeError, compile
from nodegen_runtime.errors import choices
from nodegen_runtime.forking import add_locks
from nodegen_runtime.tensor import Array, Shape
from nodegen_toolkit.onnx import files
from nodegen_toolkit.onnx.dialect import Dialect
from nodegen_toolkit.onnx.importer import Importer
from nodegen_toolkit.onnx.inputs import declared_shape, fed_inputs, varying_shapes
from nodegen_toolkit.onnx.randomness import RANDOM_STATE, first_state
from nodegen_toolkit.onnx.saved import is_saved_module
from nodegen_toolkit.onnx.tensors import TensorReader, declared_dtype

CACHE_SIZE = 8
_NUMBERS_PER_RUN = 1 << 40


class _Import(NamedTuple):
    """The program for feeds that fit `shapes`, and that have the bytes in `fixed`."""

    program: Program
    shapes: dict[str, Shape]
    fixed: dict[str, bytes]
    is_random: bool

    def fits(self, feeds: Mapping[str, Array]) -> bool:
        if feeds.keys() != self.shapes.keys():
            return False
        sizes: dict[str, int] = {}
        for name, shape in self.shapes.items():
            if len(shape) != feeds[name].ndim:
                return False
            for wanted, size in zip(shape, feeds[name].shape, strict=True):
                if isinstance(wanted, Dim):
                    wanted = sizes.setdefault(wanted.name, size)
                if size != wanted:
                    return False
        return all(feeds[name].tobytes() == data for name, data in self.fixed.items())

    def run(self, feeds: dict[str, Array], random_state: Array) -> dict[str, Array]:
        if not self.is_random:
            return self.program.run(feeds)
        outputs = self.program.run(feeds | {RANDOM_STATE: random_state})
        random_state[...] = outputs[RANDOM_STATE]
        return outputs


class PreparedModel(base.BackendRep):
    """A checked model, as `backend.prepare` returns it. Several threads may run it at once.

    It compiles a program when none of the latest ones suits the inputs of a run.
    """

    _compiling: threading.Lock
    _ordering: threading.Lock

    def __init__(
        self, dialect: Dialect, model: onnx.ModelProto | Path, options: dict[str, Any], seed: int
    ) -> None:
        self._dialect, self._options, self._seed = dialect, options, seed
        self._path = model if isinstance(model, Path) else None
        self._reader = TensorReader(self._path)
        with self._naming():
            self._model = files.read_model(model) if isinstance(model, Path) else model
            if is_saved_module(self._model):
                raise ModelError("this is a saved module: `load` it, and compile a function")
            Importer(dialect, self._model, self._reader).check()
            if self._path:
                self._model = self._reader.without_read_data(self._model)
                _give_back_free_memory()
            graph = self._model.graph
        self._infos = {info.name: info for info in graph.input}
        self._dtype_of = cache(lambda name: declared_dtype(self._infos[name].type))
        self._inputs = [info.name for info in fed_inputs(graph)]
        self._outputs = [info.name for info in graph.output]
        self._result = base.namedtupledict("Outputs", self._outputs)
        self._runs = itertools.count()
        # No run waits for `_compiling` unless it needs a new program itself.
        add_locks(self, "_compiling", "_ordering")
        self._imports: tuple[_Import, ...] = ()

    def run(
        self, inputs: Any, *, random_state: Array | None = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """Run the model on `inputs`, a list or a dict of arrays, and return its outputs.

        Those can be indexed by position or by name. Random ops draw from `random_state`, a
        uint64[2] of a seed and a count, and advance it. Without one, each run draws other numbers.
        """
        if random_state is None:
            random_state = first_state(self._seed, next(self._runs) * _NUMBERS_PER_RUN % (1 << 64))
        elif not isinstance(random_state, np.ndarray) or not random_state.flags.writeable:
            raise RunError("random_state: expected a NumPy array that can be written to")
        outputs = self._outputs_for(self._feeds(inputs), random_state)
        result: tuple[Any, ...] = self._result(*(outputs[name] for name in self._outputs))
        return result

    def _naming(self) -> AbstractContextManager[None]:
        return files.naming(self._path) if self._path else nullcontext()

    def _feeds(self, inputs: Any) -> dict[str, Array]:
        if not isinstance(inputs, Mapping):
            arrays = inputs if isinstance(inputs, list | tuple) else [inputs]
            if len(arrays) != len(self._inputs):
                raise RunError(f"expected the inputs {self._inputs}, found {len(arrays)} arrays")
            inputs = dict(zip(self._inputs, arrays, strict=True))
        if missing := [name for name in self._inputs if name not in inputs]:
            raise RunError(f"missing a feed for {', '.join(map(repr, missing))}")
        feeds = {name: np.asarray(array) for name, array in inputs.items()}
        for name, array in feeds.items():
            if name not in self._infos:
                raise RunError(f"no input is named {name!r}; {choices(name, self._inputs)}")
            if array.dtype != (dtype := self._dtype_of(name)):
                raise RunError(f"feed {name!r}: expected {dtype}, found {array.dtype}")
        return feeds

    def _outputs_for(self, feeds: dict[str, Array], random_state: Array) -> dict[str, Array]:
        """Try the programs that fit the feeds, then a new one whose sizes vary, then a fixed one.

        Only a run can tell whether the sizes that it finds suit a program.
        """
        tried: list[Program] = []
        is_static = False
        while True:
            found = self._fitting(feeds, tried)
            if found is None:
                with self._compiling:
                    # Another thread may have compiled it meanwhile.
                    found = self._fitting(feeds, tried)
                    if found is None:
                        found = self._remember(self._imported(feeds, is_static=is_static))
                        if is_static:
                            break
                        is_static = True
            tried.append(found.program)
            with suppress(SizeError):
                outputs = found.run(feeds, random_state)
                self._remember(found)
                return outputs
        return found.run(feeds, random_state)

    def _fitting(self, feeds: dict[str, Array], tried: list[Program]) -> _Import | None:
        untried = (each for each in self._imports if each.program not in tried)
        return next((each for each in untried if each.fits(feeds)), None)

    def _remember(self, latest: _Import) -> _Import:
        with self._ordering:
            others = [each for each in self._imports if each is not latest]
            self._imports = (latest, *others[: CACHE_SIZE - 1])
        return latest

    def _imported(self, feeds: dict[str, Array], *, is_static: bool) -> _Import:
        shapes = {name: array.shape for name, array in feeds.items()}
        if not is_static:
            declared = {name: declared_shape(self._infos[name]) for name in feeds}
            # A pack's op may take nothing but plain sizes, and errors are clearer with those.
            with suppress(ModelError):
                return self._compiled(feeds, varying_shapes(declared, shapes), is_static=False)
        return self._compiled(feeds, shapes, is_static=True)

    def _compiled(
        self, feeds: dict[str, Array], shapes: dict[str, Shape], *, is_static: bool
    ) -> _Import:
        importer = Importer(self._dialect, self._model, self._reader, feeds, is_static=is_static)
        with self._naming():
            module = importer.run(shapes)
        program = compile(module.functions["main"], **self._options)
        fixed = {name: feeds[name].tobytes() for name in importer.known.specialised}
        return _Import(program, shapes, fixed, importer.random.state is not None)


def _give_back_free_memory() -> None:
    """Have glibc release the freed blocks of a model's proto, which large arrays cannot use."""
    with suppress(AttributeError, OSError, TypeError):
        ctypes.CDLL(None).malloc_trim(0)
