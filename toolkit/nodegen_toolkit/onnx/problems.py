"""Collects all that is wrong with a model or a function, for one error."""

from collections.abc import Iterator
from contextlib import contextmanager

from nodegen_runtime import ModelError, Module, TensorType, Value
from nodegen_toolkit.onnx.files import MALFORMED, describe
from nodegen_toolkit.onnx.known import OpenValueError


class Problems:
    """The lines of one error. Subjects of one kind that have the same problem share a line."""

    def __init__(self, heading: str) -> None:
        self._heading = heading
        self._found: dict[tuple[str, str], list[str]] = {}
        self._stand_ins: set[str] = set()
        self.is_ignoring = False

    def __bool__(self) -> bool:
        return bool(self._found)

    @contextmanager
    def noting(self, subject: str, name: str) -> Iterator[None]:
        """Record the block's failure, unless it only follows from an earlier one."""
        try:
            yield
        except (*MALFORMED, MemoryError) as error:
            if not (isinstance(error, OpenValueError) and self._stand_ins & {*error.names}):
                self.add(subject, name, describe(error))

    @contextmanager
    def ignoring(self) -> Iterator[None]:
        """Forget what is recorded in the block."""
        earlier = self._found, self.is_ignoring
        self._found, self.is_ignoring = {}, True
        try:
            yield
        finally:
            self._found, self.is_ignoring = earlier

    def add(self, subject: str, name: str, problem: str) -> None:
        self._found.setdefault((subject, problem), []).append(name)

    def stand_in(self, module: Module, type: TensorType) -> Value:
        """A value for the output of a refused node, so that its users are checked as well."""
        name = f"<refused {len(self._stand_ins)}>"
        self._stand_ins.add(name)
        return module.create_placeholder(name, *type)

    def raise_if_any(self) -> None:
        lines = []
        for (subject, problem), names in self._found.items():
            more = f" and {len(names) - 1} more" if len(names) > 1 else ""
            lines.append(f"{subject} {names[0]!r}{more}: {problem}".replace("\n", "\n  "))
        if lines:
            raise ModelError("\n  ".join([self._heading, *lines]))
