"""Collects all that is wrong with a model or a function, for one error."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodegen_runtime import ModelError, Module, TensorType, Value
from nodegen_toolkit.onnx.files import MALFORMED, describe
from nodegen_toolkit.onnx.guessing import Refusal
from nodegen_toolkit.onnx.known import OpenValueError


class Problems:
    """The lines of one error. Subjects of one kind that have the same problem share a line.

    Those of a trial are not reported, unless others adopt them.
    """

    def __init__(self, heading: str = "", *, is_trial: bool = False) -> None:
        self._heading, self.is_trial = heading, is_trial
        self._found: dict[tuple[str, str], list[str]] = {}
        self._dummy_outputs: set[str] = set()
        self.refusal: Refusal | None = None
        """The first problem, if each one is that an op does not take its shapes."""

    def __bool__(self) -> bool:
        return bool(self._found)

    @contextmanager
    def noting(self, subject: str, name: str) -> Iterator[None]:
        """Record the block's failure, unless it only follows from an earlier one."""
        try:
            yield
        except (*MALFORMED, MemoryError) as error:
            if not (isinstance(error, OpenValueError) and self._dummy_outputs & {*error.names}):
                self._note(error if isinstance(error, Refusal) else None)
                self._found.setdefault((subject, describe(error)), []).append(name)

    def add(self, subject: str, name: str, problem: str) -> None:
        self._note(None)
        self._found.setdefault((subject, problem), []).append(name)

    def adopt(self, trial: "Problems") -> None:
        if trial:
            self._note(trial.refusal)
        for key, names in trial._found.items():
            self._found.setdefault(key, []).extend(names)

    def _note(self, refusal: Refusal | None) -> None:
        self.refusal = refusal and (self.refusal if self else refusal)

    def dummy_output(self, module: Module, type: TensorType) -> Value:
        """A value for the output of a refused node, so that its users are checked as well."""
        name = f"<refused {len(self._dummy_outputs)}>"
        self._dummy_outputs.add(name)
        return module.create_placeholder(name, *type)

    @property
    def lines(self) -> list[str]:
        lines = []
        for (subject, problem), names in self._found.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            lines.append(f"{subject} {names[0]!r}{more}: {problem}".replace("\n", "\n  "))
        return lines

    def raise_if_any(self) -> None:
        if self:
            raise ModelError("\n  ".join([self._heading, *self.lines]))
