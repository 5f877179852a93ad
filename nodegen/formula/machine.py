"""Resolves the formulas of a device's instruction, which read its fields, registers and memories.

They are in the `element` language, and a memory's entry is a small tensor in them.
"""

from __future__ import annotations

import ast
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

from nodegen.diagnostics import FollowOnError, unknown
from nodegen.encoding_model import BitField
from nodegen.formula import calls, entries, operators, reductions
from nodegen.formula.element_types import is_real
from nodegen.formula.elements import ElementFormulas, ElementResolver, is_fraction
from nodegen.formula.entries import FieldRead, Place, Shape, Shaped
from nodegen.formula.entry_types import entry_type
from nodegen.formula.expr import Const, Expr, Form, Sort, const, named_value, number_of, primitive
from nodegen.formula.resolve import Scope
from nodegen.formula.vocabulary import BUILTINS, PRIMITIVES
from nodegen.machine_model import ELEMENT_BYTES, HOST, RegisterDef
from nodegen.model import NodeDef, OpCall, op_call
from nodegen.spec.schema import INTS
from nodegen.spec.tree import Text

_SHIFTS: dict[type, str] = {ast.LShift: "left_shift", ast.RShift: "right_shift"}


@dataclass(frozen=True, eq=False, kw_only=True)
class RegisterRead(Expr):
    """The value of a register. Its arguments are its name, and for an array an index."""

    register: RegisterDef


def machine_scope(scope: Scope, at: Text) -> tuple[Scope, ElementFormulas]:
    """A scope whose formulas are those of an instruction, and what numbers their loops."""
    loops = ElementFormulas(scope, [], [], at)
    return replace(scope, elementwise=True, resolver=partial(MachineResolver, loops)), loops


def field_read(bits: BitField, form: Form, name: str, *args: Expr) -> FieldRead:
    dtypes = () if bits.cases else (f"float{bits.width}" if bits.type == "float" else "int64",)
    return FieldRead(form, name, args, Sort.TENSOR, dtypes=dtypes, bits=bits)


class MachineResolver(ElementResolver):
    """Resolves a formula of an instruction, and checks the shapes of the entries in it."""

    def visit(self, node: ast.expr) -> Expr:
        expr = self._special(node) or super().visit(node)
        value = named_value(expr)
        if not (isinstance(value, Place) and value.is_array):
            self.shape(node, expr)
        return expr

    def shape(self, node: ast.expr, expr: Expr) -> Shape:
        try:
            return entries.shape_of(expr)
        except ValueError as error:
            raise self.parsed.error(node, str(error)) from None

    def scalar(self, node: ast.expr, what: str) -> Expr:
        """Resolve a part that must be one number."""
        if isinstance(node, ast.Tuple):
            raise self.parsed.error(node, f"{what} is one formula; to give several, write a list")
        expr = self.element(node)
        if shape := self.shape(node, expr):
            found = f"an entry of the shape {list(shape)}"
            raise self.parsed.error(node, f"{what} is one number, found {found}")
        if isinstance(value := named_value(expr), Const) and not isinstance(
            value.value, int | float
        ):
            raise self.parsed.error(node, f"{what} is a number, found {value.value!r}")
        return expr

    def integer(self, node: ast.expr, what: str) -> Expr:
        expr = self.scalar(node, what)
        if is_fraction(expr) or is_real(expr):
            message = f"{what} is an integer, and this is a float; write `//` or `int(...)`"
            raise self.parsed.error(node, message)
        return expr

    def index(self, node: ast.expr, length: int | None) -> Expr:
        index = self.integer(node, "an index")
        number = number_of(named_value(index))
        if length is not None and number is not None and not 0 <= number < length:
            raise self.parsed.error(
                node, f"expected an index from 0 to {length - 1}, found {number}"
            )
        return index

    def _special(self, node: ast.expr) -> Expr | None:
        """Resolve what `element` formulas do not have."""
        space = self.scope.space
        match node:
            case ast.Call(func=ast.Name(id=name)) if self._is_view(name, node):
                return self._view(node, name)
            case ast.Call(func=ast.Name(id=name)) if f"memory {name}" in space.broken:
                raise FollowOnError
            case ast.Subscript(value=ast.Name(id=name)) if name in space.registers:
                return self.register(node)
            case ast.BinOp(left=left, op=ast.MatMult(), right=right):
                return self._product(node, self.element(left), self.element(right))
        return None

    def name(self, node: ast.Name) -> Expr:
        space, name = self.scope.space, node.id
        if name in self.scope.names:
            return self.scope.names[name]
        if {f"memory {name}", f"register {name}"} & space.broken:
            raise FollowOnError
        if name in space.registers:
            return self.register(node)
        memory = space.memories.get(name)
        if memory and memory.entry:
            return entries.array_at(name, memory.entry, const(0), 1)
        if memory or name == HOST:
            example = f"{name}(int8, at)[i]"
            raise self.parsed.error(node, f"say what {name} holds and where, as in `{example}`")
        return super().name(node)

    @property
    def known_names(self) -> list[str]:
        return [*super().known_names, *self.scope.space.memories, *self.scope.space.registers]

    def register(self, node: ast.expr) -> RegisterRead:
        """Resolve `name` or `name[index]`."""
        named = node.value if isinstance(node, ast.Subscript) else node
        name, registers = getattr(named, "id", ast.unparse(named)), self.scope.space.registers
        if f"register {name}" in self.scope.space.broken:
            raise FollowOnError
        if name not in registers:
            raise unknown(self.parsed.at(node), "register", name, registers)
        register, args = registers[name], [const(name)]
        if isinstance(node, ast.Subscript) != (register.length is not None):
            problem = f"an array; write {name}[...]" if register.length else "no array"
            raise self.parsed.error(node, f"the register {name} is {problem}")
        indices = (
            [self.index(node.slice, register.length)] if isinstance(node, ast.Subscript) else []
        )
        return RegisterRead(
            Form.PRIMITIVE,
            "register",
            (*args, *indices),
            Sort.TENSOR,
            dtypes=(register.dtype,),
            register=register,
        )

    def _is_view(self, name: str, node: ast.Call) -> bool:
        """Whether a call is of a memory. A function of that name wins, unless given a type."""
        space = self.scope.space
        if name != HOST and name not in space.memories:
            return False
        if name not in {*space.ops, *BUILTINS, *PRIMITIVES}:
            return True
        first = node.args[0] if node.args else None
        if isinstance(first, ast.Subscript):
            return getattr(first.value, "id", "") in ELEMENT_BYTES
        types = {*ELEMENT_BYTES, *space.formats, *space.memories} - {
            *self.scope.names,
            *self.scope.lets,
        }
        return getattr(first, "id", "") in types

    def _view(self, node: ast.Call, name: str) -> Place:
        """Resolve `MEMORY(T, at)`."""
        memory = self.scope.space.memories.get(name)
        if memory and memory.entry:
            raise self.parsed.error(node, f"{name} is an array of entries; write {name}[...]")
        if node.keywords or not 1 <= len(node.args) <= 2:
            raise self.parsed.error(node, f"{name} takes a type, and perhaps an address")
        type = entry_type(self.parsed, node.args[0], self.scope.space)
        address = self.integer(node.args[1], "an address") if node.args[1:] else const(0)
        alignment = math.lcm(memory.alignment, ELEMENT_BYTES[type.dtype]) if memory else 1
        return entries.array_at(name, type, address, alignment)

    def subscript(self, node: ast.Subscript) -> Expr:
        whole = self.visit(node.value)
        if whole.sort is not Sort.TENSOR:
            items = named_value(whole)
            length = len(items.args) if items.form is Form.LIST else None
            index = self.index(node.slice, length)
            return primitive("pick", whole, index)
        for part in node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]:
            if isinstance(part, ast.Slice | ast.Starred):
                raise self.parsed.error(part, "an entry has no slices; give it a loop under `for`")
            whole = self._item(part, whole)
        return whole

    def _item(self, node: ast.expr, whole: Expr) -> Expr:
        place = named_value(whole)
        if isinstance(place, Place) and place.is_array:
            memory = self.scope.space.memories.get(place.memory)
            depth = memory.depth if memory and memory.entry else None
            return entries.item_of_place(whole, place, self.index(node, depth))
        shape = self.shape(node, whole)
        if not shape:
            raise self.parsed.error(node, "one number has no elements to pick from")
        index = self.index(node, shape[0])
        if isinstance(place, Place):
            return entries.item_of_place(whole, place, index)
        return Shaped(Form.PRIMITIVE, "item", (whole, index), Sort.TENSOR, shape=shape[1:])

    def attribute(self, node: ast.Attribute) -> Expr:
        entry = self.visit(node.value)
        place = named_value(entry)
        if not isinstance(place, Place) or place.is_array or place.type.format is None:
            if node.attr == "dtype":
                return super().attribute(node)
            raise self.parsed.error(node, "only an entry of a table has fields")
        format = place.type.format
        if node.attr not in format.fields:
            raise unknown(
                self.parsed.at(node), f"field of {format.name}:", node.attr, format.fields
            )
        bits = format.fields[node.attr]
        if bits.type == "float" and (len(bits.pieces) > 1 or bits.low % 8):
            raise self.parsed.error(node, "a float in a table must take whole bytes, in one piece")
        return field_read(
            bits, Form.PRIMITIVE, "field", entry, const(format.name), const(bits.name)
        )

    def _product(self, node: ast.expr, left: Expr, right: Expr) -> Expr:
        try:
            shape = entries.product_shape(self.shape(node, left), self.shape(node, right))
        except ValueError as error:
            raise self.parsed.error(node, str(error)) from None
        return Shaped(Form.PRIMITIVE, "matmul", (left, right), Sort.TENSOR, shape=shape)

    def operator(self, node: ast.expr, op: ast.AST, args: list[Expr]) -> Expr:
        if type(op) in _SHIFTS:
            operators.check_bits(
                self.parsed, node, "<<" if isinstance(op, ast.LShift) else ">>", args
            )
            return primitive(_SHIFTS[type(op)], *args)
        if isinstance(op, ast.Div) and any(each.sort is Sort.TENSOR for each in args):
            return primitive("divide", *args)
        fields = [each.bits for each in map(named_value, args) if isinstance(each, FieldRead)]
        if fields and fields[0].cases:
            args = [self._numbered(node, each, fields[0]) for each in args]
        return super().operator(node, op, args)

    def _numbered(self, node: ast.expr, expr: Expr, field: BitField) -> Expr:
        """The expression with each name of a case replaced by its number."""
        if expr.form is Form.LIST:
            return replace(expr, args=tuple(self._numbered(node, e, field) for e in expr.args))
        if not isinstance(expr, Const) or not isinstance(expr.value, str):
            return expr
        if expr.value not in field.cases:
            raise unknown(self.parsed.at(node), f"case of {field.name}:", expr.value, field.cases)
        return const(field.cases.index(expr.value))

    def comparison(self, node: ast.Compare) -> Expr:
        """As in Python, a chain of comparisons reads no more than it needs."""
        operators.check_grouping(self.parsed, node, self.visit)
        terms = [self.visit(term) for term in (node.left, *node.comparators)]
        pairs = [self.operator(node, op, terms[at : at + 2]) for at, op in enumerate(node.ops)]
        return self.operator(node, ast.And(), pairs) if pairs[1:] else pairs[0]

    def call(self, node: ast.expr, name: str, given: list[calls.Argument[Expr]]) -> Expr:
        space = self.scope.space
        if name in space.functions and name not in space.ops:
            raise self.parsed.error(node, f"an instruction's formulas cannot call Python's {name}")
        if name in ("sum", "prod", "min", "max") and [e.expr.sort for e in given] == [Sort.TENSOR]:
            example = f"{name}(entry[k] for k in range(n))"
            raise self.parsed.error(node, f"here {name} goes with a loop, as in `{example}`")
        op = space.ops.get(name)
        found = op and op.has_compute and self._with_varying_members(node, op, given)
        expr = found or super().call(node, name, given)
        # An op's formula may round in floats, and leave it to its result's type to make integers.
        if isinstance(expr, OpCall) and set(expr.op.dtypes(expr.op.results[0].dtype)) <= set(INTS):
            return primitive("whole", expr)
        return expr

    def _with_varying_members(
        self, node: ast.expr, op: NodeDef, given: list[calls.Argument[Expr]]
    ) -> Expr | None:
        """A call such as `clip(x, low, high)`, if the op only computes on members that vary."""
        if len(given) <= len(op.inputs):
            return None
        bound = {
            f.name: a.expr for f, a in calls.Site(self.parsed, node, op.method, given).bind(op)
        }
        varying = {each.name for each in op.members} & _varying(bound)
        formula = self.scope.space.computes.get((op.package, op.name))
        if not varying or formula is None:
            return None
        for part in formula.walk():
            reads = any(arg.form is Form.FIELD and arg.name in varying for arg in part.args)
            if reads and part.form is not Form.PRIMITIVE:
                return None
        return op_call(op, bound)

    def _loop_if_due(self, name: str, node: reductions.Reduction) -> Expr:
        for clause in node.generators:
            for end in reductions.range_arguments(clause.iter) or ():
                if reductions.variables_in(node).isdisjoint(self.scope.read_by([end])):
                    self.integer(end, "the end of a range")
        return self._loops(name, node.elt, node.generators)


def _varying(arguments: Mapping[str, Expr]) -> set[str]:
    return {name for name, expr in arguments.items() if expr.sort is Sort.TENSOR}
