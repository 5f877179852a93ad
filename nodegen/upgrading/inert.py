"""Reads and writes pickles without importing or calling anything that they name.

What a pickle would import is read as a `Name`, and what it would call as a `Call`. Everything else
is a number, a string or a plain container. Only pickle's Python classes let their opcodes be
replaced, so those are used, and not the ones that are written in C.
"""

import pickle
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, BinaryIO, ClassVar, NamedTuple


@dataclass(eq=False)
class Name:
    """A class or a function, by its module and its name there."""

    module: str
    name: str

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"


@dataclass(eq=False, repr=False)
class Call:
    """An object, as the call that makes it and the changes that then fill it."""

    opcode: bytes
    """`REDUCE` calls the function. `NEWOBJ` and `NEWOBJ_EX` call its `__new__`."""
    function: Any
    arguments: tuple[Any, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    changes: list[tuple[bytes, tuple[Any, ...]]] = field(default_factory=list)
    """Each has an opcode and its operands: items to add, a state to set, or a call to make."""

    @property
    def state(self) -> Any:
        """What the object's `__setstate__` or its attributes are given, or None."""
        return next((given[0] for opcode, given in self.changes if opcode == pickle.BUILD), None)

    def extend(self, items: Iterable[Any]) -> None:
        self.changes += [(pickle.APPEND, (item,)) for item in items]

    def append(self, item: Any) -> None:
        self.extend([item])

    def __setitem__(self, key: Any, value: Any) -> None:
        self.changes.append((pickle.SETITEM, (key, value)))


class Pickle(NamedTuple):
    """One pickled object, with every name and every call that it is made of."""

    root: Any
    protocol: int
    names: list[Name]
    calls: list[Call]


def read(file: BinaryIO) -> Pickle:
    """The next pickle of a file. Raises `pickle.UnpicklingError` if there is none."""
    reader = _Reader(file)
    try:
        root = reader.load()
    except (pickle.UnpicklingError, OSError):
        raise
    except Exception as error:
        # Damaged opcodes raise errors of nearly any class, as pickle's manual says.
        raise pickle.UnpicklingError(repr(error)) from error
    return Pickle(root, reader.proto, list(reader.names.values()), reader.calls)


def write(file: BinaryIO, stored: Pickle, check: Callable[[Name], None]) -> None:
    """Write a pickle, calling `check` on each name that it holds."""
    # Protocols 0 and 1 do not say which they are, and every reader takes both.
    _Writer(file, max(stored.protocol, 1), check).dump(stored.root)


class _Reader(pickle._Unpickler):
    stack: list[Any]
    proto: int
    load_pop: Callable[[], None]

    def __init__(self, file: BinaryIO) -> None:
        super().__init__(file)
        self.names: dict[tuple[str, str], Name] = {}
        self.calls: list[Call] = []

    def find_class(self, module: str, name: str) -> Name:
        return self.names.setdefault((module, name), Name(module, name))

    def _call(self, opcode: bytes) -> None:
        keywords = self.stack.pop() if opcode == pickle.NEWOBJ_EX else {}
        arguments = self.stack.pop()
        self.stack[-1] = Call(opcode, self.stack[-1], arguments, keywords)
        self.calls.append(self.stack[-1])

    def _build(self) -> None:
        state = self.stack.pop()
        self.stack[-1].changes.append((pickle.BUILD, (state,)))

    def _pop(self) -> None:
        """Keep a call that is dropped if it sets the state of the object under it."""
        match self.stack[-2:]:
            case [Call() as target, Call(arguments=(first, _)) as setter] if first is target:
                target.changes.append((pickle.POP, (setter,)))
        self.load_pop()

    dispatch: ClassVar[Any] = pickle._Unpickler.dispatch | {
        pickle.REDUCE[0]: lambda self: self._call(pickle.REDUCE),
        pickle.NEWOBJ[0]: lambda self: self._call(pickle.NEWOBJ),
        pickle.NEWOBJ_EX[0]: lambda self: self._call(pickle.NEWOBJ_EX),
        pickle.BUILD[0]: _build,
        pickle.POP[0]: _pop,
    }


class _Writer(pickle._Pickler):
    memo: dict[int, tuple[int, Any]]
    write: Callable[[bytes], object]
    save: Callable[[Any], None]
    memoize: Callable[[Any], None]

    def __init__(self, file: BinaryIO, protocol: int, check: Callable[[Name], None]) -> None:
        super().__init__(file, protocol)
        self._check = check

    def _save_name(self, name: Name) -> None:
        self._check(name)
        self.write(pickle.GLOBAL + f"{name.module}\n{name.name}\n".encode())
        self.memoize(name)

    def _save_call(self, call: Call) -> None:
        self.save(call.function)
        self.save(call.arguments)
        if call.opcode == pickle.NEWOBJ_EX:
            self.save(call.keywords)
        self.write(call.opcode)
        if id(call) in self.memo:
            # The arguments led back to the object, which has been written whole on the way.
            self.write(pickle.POP)
            self.save(call)
            return
        self.memoize(call)
        for opcode, operands in call.changes:
            for operand in operands:
                self.save(operand)
            self.write(opcode)

    dispatch: ClassVar[Any] = pickle._Pickler.dispatch | {Name: _save_name, Call: _save_call}
