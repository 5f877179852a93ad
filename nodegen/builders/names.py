"""Decides which names from a spec can stand in generated code."""

import keyword
import re
from collections.abc import Container, Iterable

from nodegen.diagnostics import Location, SpecError, unknown
from nodegen.model import PyRef
from nodegen.spec.tree import Text

_IN_CODE = """self rt np math builtins prims bool int float str tuple list property staticmethod
    Any Literal Sequence NamedTuple"""

# The attributes of the runtime's base classes. A test holds these lists to the classes.
FIELD_RESERVED = frozenset(
    f"""{_IN_CODE} name kind opset parent predicate inputs results members input_groups
    result_groups gradient_node input_fields member_fields result_fields type_variables
    default_name only_backend broadcasts has_side_effects is_data_parallel is_commutative
    is_unique is_serializable is_canonical is_mutable has_lowering infer lower signature verify
    input_names result_names grouped_inputs dependencies overwritten rewire set_input
    set_predicate set_member clone structural_key is_equal structural_hash visit forward_class of
    forward_node differentiated has_fused_activation next previous operands operand_groups
    operand_fields in_place is_no_op is_declaration numpy_kernel formula check check_for_backend
    copied_range bind type operand_specs operand_names outputs buffers is_in_place set_operand
    push_operand drop_operand remove_from_parent erase_from_parent in_context""".split()
)
GRAPH_METHOD_RESERVED = frozenset(
    f"{_IN_CODE} function opset placeholder constant scalar save predicated create number".split()
)
IR_METHOD_RESERVED = frozenset(
    ["weight", "alloc_activation", "dealloc_activation", "tensor_view", "copy"]
)
_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]{0,99}")
_CLASS_SUFFIXES = ("Node", "Inst", "Results", "Builder")
_MOVED = {
    "nodegen_runtime.standard.larger": "nodegen_runtime.standard.larger",
    "nodegen_runtime.standard.smaller": "nodegen_runtime.standard.smaller",
    "nodegen_runtime.standard.": "nodegen_standard.functions.",
    "nodegen_runtime.kernels.": "nodegen_standard.kernels.",
    "nodegen_runtime.rewrites.": "nodegen_standard.rewrites.",
    "nodegen_runtime.opdef.is_constant": "nodegen_runtime.backend.is_constant",
    "nodegen_runtime.tooling.": "nodegen_runtime.backend.",
    "nodegen_runtime.c_backend.": "nodegen_toolkit.c_backend.",
}
"""How a dotted name in a stored spec may start, and how it starts now. The first match counts."""


def identifier(text: Text, what: str, reserved: Container[str] = (), hint: str = "") -> str:
    name = text.value
    if not _NAME.fullmatch(name):
        rule = "an ASCII letter, then up to 99 letters, digits and underscores"
        raise SpecError(text.at, f"{name[:80]!r} cannot be {what}: a name is {rule}")
    if keyword.iskeyword(name):
        raise SpecError(text.at, f"{name!r} cannot be {what}: it is a Python keyword{hint}")
    if name in reserved:
        raise SpecError(text.at, f"{name!r} cannot be {what}: that name is reserved{hint}")
    return name


def _reads_as_class(name: str) -> bool:
    return name[:1].isupper() and name.endswith(_CLASS_SUFFIXES)


def can_name_field(identifier: str) -> bool:
    return identifier not in FIELD_RESERVED and not _reads_as_class(identifier)


def field_name(text: Text, what: str) -> str:
    if _reads_as_class(text.value):
        raise SpecError(text.at, f"{text.value!r} cannot be {what}: it reads as a generated class")
    return identifier(text, what, FIELD_RESERVED)


def class_name(text: Text, what: str) -> str:
    if not _NAME.fullmatch(text.value) or not text.value[0].isupper():
        rule = "a capital ASCII letter, then letters and digits"
        raise SpecError(text.at, f"{text.value[:80]!r} cannot name {what}: use {rule}")
    return text.value


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[A-Z0-9])(?=[A-Z][a-z])|(?<=[a-z])(?=[A-Z])", "_", name).lower()


def is_dotted(name: str) -> bool:
    parts = name.split(".")
    return len(parts) > 1 and all(
        part.isidentifier() and part.isascii() and not keyword.iskeyword(part) for part in parts
    )


def reference(text: Text) -> PyRef:
    if not is_dotted(text.value):
        message = f"expected a dotted name such as my_module.my_function, found {text.value[:80]!r}"
        raise SpecError(text.at, message)
    for old, new in _MOVED.items():
        if text.value.startswith(old):
            return PyRef(new + text.value.removeprefix(old), text.at)
    return PyRef(text.value, text.at)


def optional_reference(text: Text | None) -> PyRef | None:
    return None if text is None else reference(text)


def backend(text: Text, declared: Iterable[str]) -> str:
    """The name of the interpreter, or of a backend that `backends` lists."""
    known = ["interpreter", *declared]
    if text.value not in known:
        error = unknown(text.at, "backend", text.value, known)
        raise SpecError(text.at, f"{error.message} (backends are declared in `backends`)")
    return text.value


class Claims:
    """Names that may be defined only once."""

    def __init__(self) -> None:
        self._first: dict[str, Location] = {}

    def claim(self, what: str, at: Location) -> None:
        if what in self._first:
            first = (self._first[what], "first defined here")
            raise SpecError(at, f"{what} is defined twice", first)
        self._first[what] = at
