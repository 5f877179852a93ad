"""Every key of the spec language. The loader and the JSON Schema both come from here."""

from nodegen.spec.forms import (
    BOOL,
    DATA,
    INT,
    TEXT,
    BoolOrWord,
    Either,
    Form,
    Hinted,
    ListOf,
    MapOf,
    Record,
    Word,
)

VERSION = 1

FLOATS = ("float16", "bfloat16", "float32", "float64")
INTS = tuple(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
WIDE = (*FLOATS, *INTS, "bool")
NARROW = (
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu"),
    *("float4_e2m1fn", "int4", "uint4", "int2", "uint2"),
)
"""A spec may give these names to things of its own, which then hide the types."""
DTYPES = (*WIDE, *NARROW)
TYPE_CLASSES = {
    "float": FLOATS,
    "int": INTS,
    "number": FLOATS + INTS,
    "any": WIDE,
    "narrow": NARROW,
    "storable": DTYPES,
}
RULE_STAGES = ("simplify", "layout", "fuse", "integer", "pack")
"""The stages that every op set has. A test holds them to the runtime's pipeline."""

_Keys = dict[str, tuple[Form, str]]
_NAMES = ListOf(TEXT)
_FORMULAS = Either(TEXT, MapOf(TEXT))
_ONE_FORMULA = Hinted(
    TEXT, "write one formula, as in `compute: input * 2`; `lower` takes one for each result"
)
_BY_BACKEND = MapOf(TEXT)
_DOC: _Keys = {"doc": (TEXT, "What it is, for docstrings and the reference.")}
_DOMAIN: _Keys = {
    "domain": (ListOf(TEXT), "[low, high], numbers or formulas: where `nodegen test` draws from.")
}
_TYPES = MapOf(ListOf(Word("type", (*TYPE_CLASSES, *DTYPES))))
_GROUP: _Keys = {
    "variadic": (BOOL, "It is a list."),
    "optional": (BOOL, "It may be absent."),
}

MEMBER = Record(
    {
        "type": (TEXT, "A member type, or the dotted name of your own class."),
        "default": (DATA, "The value when the caller gives none."),
        "cases": (_NAMES, "The names of an enum."),
        "setter": (BOOL, "Generate `set_<member>`."),
        **_DOMAIN,
        **_DOC,
    },
    short="type",
)
INPUT = Record(
    {
        "type": (TEXT, "A signature such as T[*batch, n]."),
        **_GROUP,
        "overwritten": (BOOL, "The op writes to this placeholder."),
        **_DOMAIN,
        **_DOC,
    },
    short="type",
)
RESULT = Record(
    {
        "type": (TEXT, "A signature, `inferred` (by `infer`) or `caller`."),
        "count": (TEXT, "A formula: the result is a list of this many tensors."),
        "variadic": (BOOL, "The result is a list whose length `infer` decides."),
        "optional": (BOOL, "The kernel takes None for it when nothing reads it."),
        **_DOC,
    },
    short="type",
)
EXAMPLE = Record(
    {
        "given": (MapOf(DATA), "Inputs and members. `{shape: [...]}` is a random tensor."),
        "expect": (MapOf(DATA), "Results."),
        "types": (MapOf(Word("dtype", DTYPES)), "The dtype of each type variable."),
    }
)
ONNX = Record(
    {
        "op": (TEXT, "The ONNX operator that this op imports directly."),
        "domain": (TEXT, "Its domain, if not the standard one."),
        "since": (INT, "The first opset for which the mapping holds."),
        "until": (INT, "The last opset for which the mapping holds."),
        "attributes": (
            MapOf(TEXT),
            "The attribute or input behind each member, if named otherwise.",
        ),
        "members": (MapOf(DATA), "Members that have one fixed value."),
    },
    short="op",
)
_SHARED: _Keys = {
    "base": (_NAMES, "Entries of `bases` that supply keys."),
    **_DOC,
    "members": (MapOf(MEMBER), "Constant parameters."),
    "fused_activation": (
        BoolOrWord("generated"),
        "Add the members fused_activation and fused_activation_args. With `generated`, the "
        "activation runs after the kernel, and rules fuse it.",
    ),
    "let": (MapOf(TEXT), "Named formulas that the entry's other formulas can use."),
    "element": (ListOf(TEXT), "For each result, an assignment over indices: `result[i] = ...`."),
    "kernel": (TEXT, "The dotted name of the NumPy kernel."),
    "kernels": (_BY_BACKEND, "For each of some backends, a kernel of its own."),
    "in_place": (MapOf(_NAMES), "For each output, the inputs whose memory it may reuse."),
    "data_parallel": (BOOL, "Each output element depends on the same input elements alone."),
    "side_effects": (BOOL, "Never removed, merged or reordered."),
    "backend": (TEXT, "The one backend that has it."),
    "methods": (MapOf(TEXT), "Python functions that become methods of the class."),
    "handwritten": (TEXT, "The dotted name of a class to list in place of a generated one."),
}
_NODE: _Keys = {
    **_SHARED,
    "method": (TEXT, "The builder method, if not the name in snake case."),
    "types": (_TYPES, "What each variable may be."),
    "inputs": (MapOf(INPUT), "Input tensors, in order."),
    "results": (MapOf(RESULT), "Result tensors, in order."),
    "broadcast": (BOOL, "Uses of one *name broadcast instead of being equal."),
    "require": (ListOf(TEXT), "Conditions on dimensions and members."),
    "infer": (TEXT, "A function from input types and members to result types."),
    "verify": (TEXT, "A function that checks input types and members."),
    "compute": (_ONE_FORMULA, "An element-wise formula."),
    "lower": (_FORMULAS, "A formula over other ops, one per result, or a function."),
    "scratch": (MapOf(TEXT), "Scratch operands of `kernel`, each with its size in bytes."),
    "irgen": (Either(TEXT, _BY_BACKEND), "An IRGen case written by hand, or one for each backend."),
    "gradient": (_FORMULAS, "A formula per input, `instr`, or a function."),
    "lower_gradient": (_FORMULAS, "Beside `gradient: instr`, a formula per input or a function."),
    "surrogate_gradient": (BOOL, "The gradient is not the derivative, on purpose."),
    "commutative": (BOOL, "The first two inputs may swap."),
    "exact": (BOOL, "It only moves or picks elements, and so rounds nothing."),
    "unique": (BOOL, "Equal nodes are not merged or folded, and results are unspecified."),
    "fold": (BOOL, "False if the op stays in the program even when its inputs are constants."),
    "serialize": (BOOL, "False if the node cannot be saved."),
    "onnx": (ListOf(ONNX), "The ONNX operators that map straight to this op."),
    "examples": (ListOf(EXAMPLE), "Inputs and the results that they give."),
}
OPERAND = Record(
    {
        "kind": (Word("operand kind", ("in", "out", "inout", "scratch")), "How it is accessed."),
        **_GROUP,
        "bytes": (TEXT, "A formula for the size of a scratch operand."),
        "type": (TEXT, "A formula for the type of an `out` operand that is no result."),
        "result": (TEXT, "The result that an `inout` operand becomes."),
        "memory": (_NAMES, "The memory that it lies in, or several; `host` if none is named."),
    },
    short="kind",
)
CHECK = Either(
    Word("check", ("no_verify",)),
    Record(
        {
            "same_shape": (_NAMES, "These operands have one shape."),
            "same_type": (_NAMES, "These operands have one type."),
            "same_element_type": (_NAMES, "These operands have one element type."),
            "element_type": (_TYPES, "The element types that each of some operands may have."),
            "type_check": (TEXT, "A formula over operands and members that must hold."),
            "hook": (TEXT, "A function that is given the instruction."),
        }
    ),
)
INSTR_GRADIENT = Record(
    {
        "original": (_NAMES, "Forward operands that the gradient reads."),
        "grads": (_NAMES, "Operands that get a `_grad` twin."),
        "optional": (_NAMES, "Of those, the ones whose twin is None when nothing reads it."),
        "scratch": (MapOf(TEXT), "Scratch operands, each with its size in bytes."),
        "kernel": (TEXT, "The dotted name of the NumPy kernel."),
    }
)
MEMORY = Record(
    {
        **_DOC,
        "bytes": (INT, "Its size."),
        "alignment": (INT, "Each buffer starts at a multiple of this many bytes; 8 by default."),
    }
)
UNIT = Record(_DOC, short="doc")
_AS_RANGE = "write a range of bits as 8..15"
BIT_FIELD = Record(
    {
        **_DOC,
        "bits": (
            Hinted(TEXT, _AS_RANGE),
            "A bit, or a range such as 8..15 with both its ends.",
        ),
        "type": (Word("field type", ("unsigned", "signed", "float")), "How its bits are read."),
        "scale": (INT, "Its value is its bits times this."),
        "offset": (INT, "This is added to give its value, after the scale."),
        "cases": (_NAMES, "The names that its bits stand for, from 0 on."),
    },
    short="bits",
)
FORMAT = Record(
    {
        **_DOC,
        "base": (_NAMES, "Formats whose length and fields it starts from."),
        "bits": (INT, "The length of an instruction."),
        "fields": (MapOf(Hinted(BIT_FIELD, _AS_RANGE)), "Bit fields, which must not overlap."),
    }
)
ENCODED_OPERAND = Record(
    {
        "type": (TEXT, "A signature over fields, such as int8[rows, columns] or bytes[size]."),
        "address": (TEXT, "The field of its address, if named otherwise, or a fixed address."),
    },
    short="type",
)
ENCODING = Record(
    {
        "format": (TEXT, "An entry of `formats`."),
        "opcode": (Either(INT, MapOf(INT)), "The value of the field `opcode`, or of some fields."),
        "operands": (MapOf(ENCODED_OPERAND), "How fields give each operand."),
        "members": (MapOf(_NAMES), "Each member's field, if named otherwise; a list has several."),
    }
)
_INSTR: _Keys = {
    **_SHARED,
    "method": (TEXT, "What follows `create_`, if not the name in snake case."),
    "operands": (MapOf(OPERAND), "Buffers, in order."),
    "type": (TEXT, "A formula for the instruction's own type."),
    "verify": (ListOf(CHECK), "Checks of the operands."),
    "backend_verify": (ListOf(CHECK), "Checks that the backend makes on the final IR."),
    "auto_irgen": (TEXT, "The node that this instruction is generated from."),
    "gradient": (INSTR_GRADIENT, "The gradient instruction."),
    "copies": (TEXT, "A function that says when the instruction is a plain copy."),
    "no_op": (BOOL, "It needs no kernel, and only marks its outputs as written."),
    "unit": (TEXT, "The entry of `units` that runs it."),
    "cycles": (TEXT, "A formula for how long it keeps its unit busy."),
    "encoding": (ENCODING, "Its opcode, and the fields that hold its operands and members."),
    "transfer": (BOOL, "An accelerator uses it for each copy between its operands' memories."),
}
REWRITE = Record(
    {
        **_DOC,
        "match": (TEXT, "A pattern of ops."),
        "roots": (_NAMES, "In place of `match`: the ops or traits that a function is tried on."),
        "looks_for": (_NAMES, "With `roots`: the ops that the function looks for below a root."),
        "let": (MapOf(TEXT), "Named formulas for `when` and `replace`."),
        "when": (ListOf(TEXT), "Conditions on what the pattern bound."),
        "replace": (_FORMULAS, "A formula, one per result, or a function."),
        "shared": (BOOL, "Also match where inner values have other users."),
        "stage": (Word("stage", RULE_STAGES, is_open=True), "When the rule runs."),
        "priority": (INT, "Higher goes first. Equals go in file order."),
        "backend": (TEXT, "The one backend that uses the rule."),
        "examples": (ListOf(EXAMPLE), "Values of the pattern's variables on which it fires."),
    }
)
STAGE = Record(
    {
        **_DOC,
        "before": (TEXT, "The stage that it runs just before."),
        "after": (TEXT, "The stage that it runs just after."),
        "alone": (BOOL, "The rules of `simplify` do not go on in it."),
        "required": (BOOL, "It also runs without optimization."),
        "backend": (TEXT, "The one backend that has it."),
    }
)
NODE, INSTR = Record(_NODE), Record(_INSTR)
FILE = Record(
    {
        "version": (INT, "The version of the spec language."),
        "extends": (_NAMES, "The packages that this op set builds on."),
        "bases": (MapOf(NODE), "Keys that nodes share."),
        "instr_bases": (MapOf(INSTR), "Keys that instructions share."),
        "functions": (MapOf(TEXT), "Python functions that formulas may call on non-tensors."),
        "builder_methods": (MapOf(TEXT), "Python functions that become GraphBuilder methods."),
        "backends": (MapOf(TEXT), "Backend classes, by the name that `compile` takes."),
        "nodes": (MapOf(NODE), "Ops of the graph."),
        "instrs": (MapOf(INSTR), "Instructions of the IR."),
        "values": (MapOf(TEXT), "Buffer classes that are written by hand."),
        "kernels": (MapOf(_BY_BACKEND), "For any instruction, inherited too, kernels by backend."),
        "irgen": (MapOf(_BY_BACKEND), "For any node, inherited too, IRGen cases by backend."),
        "supports": (
            MapOf(MapOf(ListOf(TEXT))),
            "For any node, by backend, the conditions on which that backend's IRGen case takes it.",
        ),
        "memories": (MapOf(MEMORY), "The memories of a device."),
        "units": (MapOf(UNIT), "The parts of a device that work at the same time."),
        "formats": (MapOf(FORMAT), "Layouts of bits that instructions share."),
        "stages": (MapOf(STAGE), "Stages of your own, for rules to name."),
        "rewrites": (MapOf(REWRITE), "Rules of the optimizer."),
    }
)
