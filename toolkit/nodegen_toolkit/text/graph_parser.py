"""Reads modules: that of the text, and those whose functions are members."""

from collections.abc import Mapping
from itertools import chain, islice
from typing import Any, cast

from nodegen_runtime import Body, Function, GraphError, Module, Node, OpSet, Value, set_origins
from nodegen_runtime.errors import choices
from nodegen_runtime.fields import Input
from nodegen_runtime.opsets.builders import BaseGraphBuilder
from nodegen_toolkit.text.calls import (
    REFUSALS,
    Call,
    CallReader,
    body_lines,
    cause_of,
    read_dim,
    read_guard,
    read_heading,
    read_new_label,
    read_origins,
    read_true_name,
    split_label,
)
from nodegen_toolkit.text.constants import ConstantReader
from nodegen_toolkit.text.literals import read_data, read_name, read_written_type
from nodegen_toolkit.text.size_reader import SizeReader, WrittenType
from nodegen_toolkit.text.tokens import Cursor, Place


class GraphParser:
    """Holds what all modules of a text share. `bodies` has those in blocks, by name."""

    def __init__(self, cursor: Cursor, offered: Mapping[str, OpSet]) -> None:
        self.cursor, self.offered = cursor, offered
        self.bodies: dict[str, Body] = {}
        self.calls = CallReader(cursor, offered, self.bodies, of_ir=False)
        self.constants = ConstantReader(cursor)

    def read(self) -> Module:
        """Read the rest of the text."""
        parser = _ModuleParser(self)
        while not self.cursor.is_done:
            if self.cursor.token == "module":
                self.read_block()
            else:
                parser.read_statement()
        return parser.finished()

    def read_block(self) -> None:
        """Read `module NAME { ... }`."""
        cursor, start = self.cursor, self.cursor.place
        cursor.expect("module")
        name = read_name(cursor, "a name")
        if name in self.bodies:
            raise cursor.error(f"the module {name!r} is defined twice", start)
        cursor.expect("{")
        cursor.next_line()
        parser = _ModuleParser(self)
        while not cursor.accept("}"):
            if cursor.is_done:
                raise cursor.error("this lacks its closing '}'", start)
            if cursor.token == "module":
                raise cursor.error("modules do not nest; put this one before the one that calls it")
            parser.read_statement()
        cursor.next_line()
        functions = list(parser.finished().functions.values())
        if len(functions) != 1:
            raise cursor.error(f"such a module has one function, found {len(functions)}", start)
        with cursor.blaming(start):
            self.bodies[name] = Body(functions[0])


class _ModuleParser:
    def __init__(self, text: GraphParser) -> None:
        self._text, self._cursor = text, text.cursor
        self._module, self._sizes = Module(), SizeReader()
        self._storage: dict[str, Node] = {}
        self._nodes: dict[str, Node] = {}
        self._places: dict[Value, Place] = {}
        """Where the type of each placeholder stands."""

    def read_statement(self) -> None:
        cursor, start = self._cursor, self._cursor.place
        try:
            if cursor.accept("function"):
                self._read_function(start)
                return
            if cursor.token == "dim":
                read_dim(cursor, self._sizes)
            elif cursor.token.startswith("%"):
                self._read_storage(start)
            else:
                raise cursor.unexpected("a placeholder, a constant or a function")
        except GraphError as error:
            raise cursor.error(str(error), start) from None
        cursor.next_line()

    def finished(self) -> Module:
        for value, place in self._places.items():
            with self._cursor.blaming(place):
                self._sizes.require_known([value])
        return self._module

    def _read_storage(self, start: Place) -> None:
        cursor, module = self._cursor, self._module
        label = read_new_label(cursor, self._storage)
        if cursor.accept("constant"):
            name = read_true_name(cursor, label)
            if name in module.constants:
                raise GraphError(f"the module already has a constant named {name!r}")
            value = module.create_constant(name, self._text.constants.read(), copy=False)
        elif cursor.accept("placeholder"):
            name, trainable = read_true_name(cursor, label), cursor.accept("trainable")
            cursor.expect(":")
            place, written = cursor.place, WrittenType(*read_written_type(cursor))
            try:
                value = self._sizes.placeholder(module, name, written, trainable=trainable)
            except GraphError as error:
                is_misnamed = not name or name in module.placeholders
                raise cursor.error(str(error), start if is_misnamed else place) from None
            self._places[value] = place
        else:
            raise cursor.unexpected("'placeholder' or 'constant' outside a function")
        self._storage[label] = value.node

    def _read_function(self, start: Place) -> None:
        cursor = self._cursor
        name, opsets = read_heading(cursor, self._text.offered)
        function, sizes = self._module.create_function(name), self._sizes.inner()
        for opset in opsets:
            function.attach(opset)
        self._nodes = {}
        for _ in body_lines(cursor, start):
            if cursor.token == "dim":
                read_dim(cursor, sizes)
            elif cursor.token == "assume":
                function.guards[read_guard(cursor, sizes)] = None
            else:
                self._read_node(function, sizes)

    def _read_node(self, function: Function, sizes: SizeReader) -> None:
        cursor = self._cursor
        label = (
            read_new_label(cursor, self._nodes, self._storage) if cursor.token[0] == "%" else None
        )
        start = cursor.place
        if cursor.token in ("placeholder", "constant"):
            raise cursor.error(
                f"a {cursor.token} belongs to the module; put it before the function"
            )
        call = self._text.calls.read(self._read_entry, sizes)
        try:
            sizes.prepare(call.op.cls, call.entries)
            node = _add(function, call)
        except REFUSALS as error:
            raise cursor.error(cause_of(error), start) from None
        # Names need not be unique, though `add` makes them so.
        node.name = call.name or label or node.name
        if cursor.accept(":"):
            self._check_types(node, sizes)
        if cursor.accept("if"):
            place, predicate = cursor.place, self._read_value()
            with cursor.blaming(place):
                sizes.require_known([predicate])
                node.set_predicate(predicate)
        if names := read_origins(cursor):
            set_origins(node, names)
        if label is not None:
            self._nodes[label] = node

    def _check_types(self, node: Node, sizes: SizeReader) -> None:
        cursor, place = self._cursor, self._cursor.place
        stated = [read_written_type(cursor)]
        while cursor.accept(","):
            stated.append(read_written_type(cursor))
        found = [value.type for value in node.results]
        try:
            fits = stated == found or sizes.accepts(node, stated)
        except GraphError as error:
            raise cursor.error(str(error), place) from None
        if not fits:
            gives = ", ".join(map(str, found)) or "no result"
            raise cursor.error(f"{node.kind} gives {gives} here", place)

    def _read_entry(self, field: Input[Any]) -> object:
        cursor = self._cursor
        if field.variadic:
            return [self._read_input() for _ in cursor.items("[", "]")]
        return None if field.optional and cursor.accept("none") else self._read_input()

    def _read_input(self) -> Value | float:
        cursor = self._cursor
        if cursor.token.startswith("%"):
            return self._read_value()
        place, number = cursor.place, read_data(cursor)
        if not isinstance(number, int | float):
            raise cursor.error("expected a value such as %x, or a number", place)
        return number

    def _read_value(self) -> Value:
        cursor = self._cursor
        label, result = split_label(cursor)
        node = self._nodes.get(label) or self._storage.get(label)
        if node is None:
            hint = choices(label[:80], islice(chain(reversed(self._nodes), self._storage), 1000))
            raise cursor.error(f"nothing before this defines %{label}; {hint}")
        value = _picked(node, result)
        if value is None:
            picks = [f"%{label}:{i} ({name})" for i, name in enumerate(node.result_names[:8])]
            raise cursor.error(f"the results of %{label} are {', '.join(picks) or 'none'}")
        cursor.take()
        return value


def _picked(node: Node, result: str) -> Value | None:
    """A result by its number or its name. The only one needs neither."""
    if not result:
        return node.results[0] if len(node.results) == 1 else None
    if result.isdecimal() and len(result) < 10:
        return node.results[int(result)] if int(result) < len(node.results) else None
    found = next((field.read(node) for field in node.result_fields if field.name == result), None)
    return found if isinstance(found, Value) else None


def _add(function: Function, call: Call) -> Node:
    cls = cast(type[Node], call.op.cls)
    if not any(map(_has_number, call.entries)):
        return function.add(cls(call.entries, call.members))
    builder: BaseGraphBuilder = call.op.opset.builder(function)
    return builder.create(cls, call.entries, call.members)


def _has_number(entry: object) -> bool:
    return (
        any(map(_has_number, entry)) if isinstance(entry, list) else isinstance(entry, int | float)
    )
