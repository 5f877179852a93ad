"""Reads an IR function."""

from collections.abc import Mapping
from itertools import islice
from typing import Any, cast

from nodegen_runtime import (
    Activation,
    AllocActivationInst,
    Body,
    Buffer,
    CopyInst,
    DeallocActivationInst,
    GraphError,
    Instruction,
    IRFunction,
    OpSet,
    Size,
    TensorType,
    TensorViewInst,
    View,
    WeightVar,
    origins,
    set_origins,
)
from nodegen_runtime.errors import choices
from nodegen_runtime.ir.function import Interface, PlacementError, interface_of
from nodegen_runtime.ir.instruction import Operand
from nodegen_runtime.opsets.replaying import verify_against_ops
from nodegen_runtime.tensor import BOOL
from nodegen_toolkit.text.calls import (
    REFUSALS,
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
from nodegen_toolkit.text.literals import read_data, read_type
from nodegen_toolkit.text.size_reader import SizeReader
from nodegen_toolkit.text.tokens import Cursor, Place

_KINDS = ("in", "out", "inout", "scratch")


class IRParser:
    def __init__(
        self,
        cursor: Cursor,
        offered: Mapping[str, OpSet],
        bodies: Mapping[str, Body],
        constants: ConstantReader,
    ) -> None:
        self._cursor, self._offered = cursor, offered
        self._calls = CallReader(cursor, offered, bodies, of_ir=True)
        self._constants, self._sizes = constants, SizeReader()
        self._start = cursor.place
        cursor.expect("ir")
        name, opsets = read_heading(cursor, offered)
        self._ir = IRFunction(name)
        self._ir.opsets.update((opset.name, opset) for opset in opsets)
        self._buffers: dict[str, Buffer] = {}
        self._accepted: dict[str, TensorType] = {}
        self._declared: dict[str, tuple[str, Place]] = {}
        """The keyword and the place of each placeholder, by its name."""
        self._ports: dict[str, dict[str, TensorType]] = {}
        self._places: dict[Instruction, Place] = {}

    def read(self) -> IRFunction:
        cursor, ir = self._cursor, self._ir
        for _ in body_lines(cursor, self._start):
            self._read_line()
        if not cursor.is_done:
            raise cursor.unexpected("the end of the text, since it holds one IR function")
        self._free_the_rest()
        self._share_origins()
        try:
            ir.verify()
            verify_against_ops(ir)
        except PlacementError as error:
            problem = str(error).partition("\n")[0]
            raise cursor.error(problem, self._places.get(error.instruction, self._start)) from None
        ir.interface = self._interface()
        return ir

    def _interface(self) -> Interface:
        """What `inputs` and `outputs` state, or else what the instructions show."""
        read, written, _ = interface_of(self._ir)
        inputs, outputs = (
            self._ports.get(
                keyword, {name: found[name] for name in found if name in self._accepted}
            )
            for keyword, found in (("inputs", read), ("outputs", written))
        )
        for name, (keyword, place) in self._declared.items():
            is_used = name in read or name in written
            if keyword == "placeholder" and is_used and name not in inputs and name not in outputs:
                raise self._cursor.error(
                    "this is used, but is in neither inputs nor outputs", place
                )
        return Interface(inputs, outputs, self._accepted)

    def _read_line(self) -> None:
        cursor, start = self._cursor, self._cursor.place
        if cursor.token in ("inputs", "outputs"):
            self._read_ports()
        elif cursor.token == "dim":
            read_dim(cursor, self._sizes)
        elif cursor.token == "assume":
            self._ir.guards[read_guard(cursor, self._sizes)] = None
        elif cursor.accept("dealloc"):
            self._insert(DeallocActivationInst((self._read_buffer(),)), start)
        elif not cursor.token.startswith("%"):
            self._read_instruction(None)
        else:
            label = read_new_label(cursor)
            if cursor.token not in ("placeholder", "state", "unused", "constant", "alloc", "view"):
                self._read_instruction(label)
            elif label in self._buffers:
                raise cursor.error(f"%{label} is defined twice", start)
            else:
                self._read_declaration(label, start)

    def _read_declaration(self, label: str, start: Place) -> None:
        cursor, ir = self._cursor, self._ir
        keyword, name = cursor.take(), ir.buffer_names.legal(label)
        buffer: Buffer
        if keyword == "constant":
            array = self._constants.read()
            array.flags.writeable = False
            buffer = WeightVar(name, TensorType(array.dtype, array.shape), array)
        elif keyword == "alloc":
            memory = self._read_memory() if cursor.accept("in") else None
            buffer = Activation(name, self._read_stated_type(), memory)
            self._insert(AllocActivationInst((buffer,)), start)
        elif keyword == "view":
            base = self._read_buffer()
            offset = self._read_offset()
            buffer = View(name, self._read_stated_type(), base, offset)
            self._insert(TensorViewInst((buffer, base)), start)
        else:
            placeholder = read_true_name(cursor, label)
            if placeholder in self._declared:
                raise cursor.error(f"there is a placeholder named {placeholder!r} already", start)
            type_ = self._read_stated_type()
            self._declared[placeholder] = keyword, start
            if keyword != "state":
                self._accepted[placeholder] = type_
            if keyword == "unused":
                return
            buffer = WeightVar(name, type_, placeholder=placeholder)
        if isinstance(buffer, WeightVar):
            ir.weights.append(buffer)
        self._buffers[label] = buffer

    def _read_offset(self) -> int:
        cursor, place = self._cursor, self._cursor.place
        try:
            offset = self._sizes.size(read_data(cursor)) if cursor.accept("at") else 0
        except GraphError as error:
            raise cursor.error(str(error), place) from None
        if type(offset) is not int and not isinstance(offset, Size):
            raise cursor.error("an offset is a whole number of bytes", place)
        return offset

    def _read_memory(self) -> str:
        """Read the name of a memory, and attach the op set that has it."""
        owners = {each.name: opset for opset in self._offered.values() for each in opset.memories}
        name = self._cursor.token
        if name not in owners:
            raise self._cursor.error(f"no memory is named {name[:80]!r}; {choices(name, owners)}")
        self._ir.attach(owners[name])
        return self._cursor.take()

    def _read_stated_type(self) -> TensorType:
        self._cursor.expect(":")
        return read_type(self._cursor, self._sizes)

    def _read_ports(self) -> None:
        cursor = self._cursor
        ports = self._ports.setdefault(cursor.take(), {})
        for _ in cursor.items("(", ")"):
            place, weight = cursor.place, self._read_buffer()
            if not isinstance(weight, WeightVar) or weight.is_constant:
                raise cursor.error(f"%{weight.name} is not a placeholder", place)
            ports[weight.placeholder] = weight.type

    def _read_instruction(self, label: str | None) -> None:
        cursor, start = self._cursor, self._cursor.place
        call = self._calls.read(self._read_entry, self._sizes)
        cls = cast(type[Instruction], call.op.cls)
        try:
            inst = cls(call.entries, call.members, call.name or label)
        except REFUSALS as error:
            raise cursor.error(cause_of(error), start) from None
        if cursor.accept("if"):
            place, predicate = cursor.place, self._read_buffer()
            if predicate.dtype not in BOOL:
                raise cursor.error(f"a predicate must be bool, found {predicate!r}", place)
            inst.set_predicate(predicate)
        if names := read_origins(cursor):
            set_origins(inst, names)
        if cls is not CopyInst:
            self._ir.attach(call.op.opset)
        self._insert(inst, start)

    def _insert(self, inst: Instruction, place: Place) -> None:
        self._places[self._ir.insert(inst)] = place
        try:
            inst.verify()
        except REFUSALS as error:
            raise self._cursor.error(cause_of(error).partition("\n")[0], place) from None

    def _read_entry(self, field: Operand[Any]) -> object:
        cursor = self._cursor
        if cursor.token in _KINDS and not cursor.accept(field.kind):
            raise cursor.error(f"the operand {field.name!r} is `{field.kind}`")
        if field.variadic:
            return [self._read_buffer() for _ in cursor.items("[", "]")]
        return None if field.optional and cursor.accept("none") else self._read_buffer()

    def _read_buffer(self) -> Buffer:
        cursor = self._cursor
        label, result = split_label(cursor)
        if result or label not in self._buffers:
            hint = choices(label[:80], islice(reversed(self._buffers), 1000))
            raise cursor.error(f"nothing before this defines the buffer {cursor.token}; {hint}")
        cursor.take()
        return self._buffers[label]

    def _free_the_rest(self) -> None:
        """An activation that the text never frees lives to the end."""
        freed = {inst.buffer for inst in self._ir if isinstance(inst, DeallocActivationInst)}
        for buffer in self._buffers.values():
            if isinstance(buffer, Activation) and buffer not in freed:
                self._ir.insert(DeallocActivationInst((buffer,)))

    def _share_origins(self) -> None:
        """Give a declaration the next instruction's origin, and a dealloc the previous one's."""
        waiting: list[Instruction] = []
        names: tuple[str, ...] = ()
        for inst in self._ir:
            if not inst.is_declaration:
                names = origins(inst)
                for each in (*waiting, inst):
                    set_origins(each, names)
                waiting.clear()
            elif isinstance(inst, DeallocActivationInst):
                set_origins(inst, names)
            else:
                waiting.append(inst)
