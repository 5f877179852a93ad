"""Reads the storage and the functions of a module."""

from collections.abc import Mapping
from itertools import chain, islice
from typing import Any, cast

from nodegen_runtime import Function, GraphError, Module, Node, OpSet, Value, set_origins
from nodegen_runtime.opdef import BaseGraphBuilder, Input
from nodegen_runtime.tooling import choices
from nodegen_toolkit.text.calls import (
    REFUSALS,
    Call,
    CallReader,
    body_lines,
    cause_of,
    read_heading,
    read_new_label,
    read_origins,
    read_true_name,
    split_label,
)
from nodegen_toolkit.text.constants import ConstantReader
from nodegen_toolkit.text.literals import read_data, read_type
from nodegen_toolkit.text.tokens import Cursor, Place


class GraphParser:
    def __init__(self, cursor: Cursor, offered: Mapping[str, OpSet]) -> None:
        self._cursor, self._offered = cursor, offered
        self._calls = CallReader(cursor, offered, of_ir=False)
        self._constants = ConstantReader(cursor)
        self._module = Module()
        self._storage: dict[str, Node] = {}
        self._nodes: dict[str, Node] = {}

    def read(self) -> Module:
        cursor = self._cursor
        while not cursor.is_done:
            start = cursor.place
            try:
                if cursor.accept("function"):
                    self._read_function(start)
                elif cursor.token.startswith("%"):
                    self._read_storage()
                else:
                    raise cursor.unexpected("a placeholder, a constant or a function")
            except GraphError as error:
                raise cursor.error(str(error), start) from None
        return self._module

    def _read_storage(self) -> None:
        cursor, module = self._cursor, self._module
        label = read_new_label(cursor, self._storage)
        if cursor.accept("constant"):
            name = read_true_name(cursor, label)
            if name in module.constants:
                raise GraphError(f"the module already has a constant named {name!r}")
            value = module.create_constant(name, self._constants.read(), copy=False)
        elif cursor.accept("placeholder"):
            name, trainable = read_true_name(cursor, label), cursor.accept("trainable")
            cursor.expect(":")
            value = module.create_placeholder(name, *read_type(cursor), trainable=trainable)
        else:
            raise cursor.unexpected("'placeholder' or 'constant' outside a function")
        self._storage[label] = value.node
        cursor.next_line()

    def _read_function(self, start: Place) -> None:
        name, opsets = read_heading(self._cursor, self._offered)
        function = self._module.create_function(name)
        for opset in opsets:
            function.attach(opset)
        self._nodes = {}
        for _ in body_lines(self._cursor, start):
            self._read_node(function)

    def _read_node(self, function: Function) -> None:
        cursor = self._cursor
        label = (
            read_new_label(cursor, self._nodes, self._storage) if cursor.token[0] == "%" else None
        )
        start = cursor.place
        if cursor.token in ("placeholder", "constant"):
            raise cursor.error(
                f"a {cursor.token} belongs to the module; put it before the function"
            )
        call = self._calls.read(self._read_entry)
        try:
            node = _add(function, call)
        except REFUSALS as error:
            raise cursor.error(cause_of(error), start) from None
        # Names need not be unique, though `add` makes them so.
        node.name = call.name or label or node.name
        if cursor.accept(":"):
            self._check_types(node)
        if cursor.accept("if"):
            place, predicate = cursor.place, self._read_value()
            try:
                node.set_predicate(predicate)
            except GraphError as error:
                raise cursor.error(str(error), place) from None
        if names := read_origins(cursor):
            set_origins(node, names)
        if label is not None:
            self._nodes[label] = node

    def _check_types(self, node: Node) -> None:
        cursor, place = self._cursor, self._cursor.place
        stated = [read_type(cursor)]
        while cursor.accept(","):
            stated.append(read_type(cursor))
        found = [value.type for value in node.results]
        if stated != found:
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
