"""The keys of the spec language. The loader and the JSON Schema both come from here."""

from nodegen.spec import device_schema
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
_DOC: _Keys = {"doc": (TEXT, "Describes the entry in docstrings and in the reference.")}
_DOMAIN: _Keys = {
    "domain": (
        ListOf(TEXT),
        "Gives the range [low, high] from which `nodegen test` draws. The ends may be formulas.",
    )
}
_TYPES = MapOf(ListOf(Word("type", (*TYPE_CLASSES, *DTYPES))))
_GROUP: _Keys = {
    "variadic": (BOOL, "If true, this is a list of tensors."),
    "optional": (BOOL, "If true, this may be left out."),
}

MEMBER = Record(
    {
        "type": (
            TEXT,
            "Names the member's type, such as `int` or `floats`, or gives the dotted name of your "
            "own class.",
        ),
        "default": (DATA, "Gives the value that the member has when the caller passes none."),
        "cases": (_NAMES, "Lists the names that an `enum` member may have."),
        "setter": (BOOL, "If true, the class gets the method `set_<member>`."),
        **_DOMAIN,
        **_DOC,
    },
    short="type",
)
INPUT = Record(
    {
        "type": (
            TEXT,
            "Gives the element type and the shape as a signature, such as T[*batch, n].",
        ),
        **_GROUP,
        "overwritten": (BOOL, "If true, the input must be a placeholder, and the op writes to it."),
        **_DOMAIN,
        **_DOC,
    },
    short="type",
)
RESULT = Record(
    {
        "type": (
            TEXT,
            "Gives the type as a signature. With `inferred` the `infer` function gives it, and "
            "with `caller` an argument of the builder method does.",
        ),
        "count": (TEXT, "Makes the result a list of tensors, and gives a formula for its length."),
        "variadic": (BOOL, "If true, the result is a list whose length `infer` decides."),
        "optional": (BOOL, "If true, the kernel gets None for this result when nothing reads it."),
        **_DOC,
    },
    short="type",
)
EXAMPLE = Record(
    {
        "given": (
            MapOf(DATA),
            "Gives the inputs and members by name. `{shape: [...]}` stands for a random tensor.",
        ),
        "expect": (MapOf(DATA), "Gives the expected results by name."),
        "types": (
            MapOf(Word("dtype", DTYPES)),
            "Gives the element type that each type variable has in this example.",
        ),
    }
)
ONNX = Record(
    {
        "op": (TEXT, "Names the ONNX operator that means the same as this op."),
        "domain": (TEXT, "Names the operator's domain, if that is not the standard one."),
        "since": (INT, "Gives the first ONNX opset for which the mapping holds."),
        "until": (INT, "Gives the last ONNX opset for which the mapping holds."),
        "attributes": (
            MapOf(TEXT),
            "Names the ONNX attribute or input that gives a member, where the two names differ.",
        ),
        "members": (MapOf(DATA), "Gives the members that have one fixed value for this operator."),
    },
    short="op",
)
_SHARED: _Keys = {
    "base": (_NAMES, "Names the bases whose keys this entry takes over."),
    **_DOC,
    "members": (MapOf(MEMBER), "Declares the constant parameters, in order."),
    "fused_activation": (
        BoolOrWord("generated"),
        "Adds the members `fused_activation` and `fused_activation_args`. With `generated`, "
        "the activation runs after the kernel, and rules fuse it.",
    ),
    "let": (MapOf(TEXT), "Names formulas that the entry's other formulas can use."),
    "element": (
        ListOf(TEXT),
        "Defines each result by an assignment over indices, such as `result[i] = input[i + 1]`.",
    ),
    "kernel": (
        TEXT,
        "Gives the dotted name of the NumPy kernel, which writes its outputs in place.",
    ),
    "kernels": (
        _BY_BACKEND,
        "Maps a backend's name to the dotted name of the kernel that this backend uses.",
    ),
    "in_place": (MapOf(_NAMES), "Lists, for each output, the inputs whose memory it may reuse."),
    "data_parallel": (
        BOOL,
        "If true, each output element depends only on the matching input elements.",
    ),
    "side_effects": (BOOL, "If true, the op is never removed, merged or reordered."),
    "backend": (TEXT, "Names the only backend that has this entry."),
    "methods": (
        MapOf(TEXT),
        "Gives the dotted names of Python functions that become methods of the class.",
    ),
    "handwritten": (
        TEXT,
        "Gives the dotted name of your own class, which is used in place of a generated one.",
    ),
}
_NODE: _Keys = {
    **_SHARED,
    "method": (TEXT, "Names the builder method. The default is the op's name in snake case."),
    "types": (_TYPES, "Lists the element types that each type variable may stand for."),
    "inputs": (MapOf(INPUT), "Declares the input tensors, in order."),
    "results": (MapOf(RESULT), "Declares the result tensors, in order."),
    "broadcast": (
        BOOL,
        "If true, shapes that share a *name need only broadcast together. Otherwise they must "
        "be equal.",
    ),
    "require": (ListOf(TEXT), "Lists conditions that the dimensions and members must meet."),
    "infer": (
        TEXT,
        "Gives the dotted name of a function that works out the result types from the input "
        "types and the members.",
    ),
    "verify": (
        TEXT,
        "Gives the dotted name of a function that checks the input types and the members.",
    ),
    "compute": (
        _ONE_FORMULA,
        "Defines an element-wise op by one formula over its inputs and members.",
    ),
    "lower": (
        _FORMULAS,
        "Defines the op by other ops, with a formula for each result or the dotted name of a "
        "function.",
    ),
    "scratch": (
        MapOf(TEXT),
        "Declares scratch operands for `kernel`, each with a formula for its size in bytes.",
    ),
    "irgen": (
        Either(TEXT, _BY_BACKEND),
        "Gives the dotted name of a function that emits the op's instructions, or one such "
        "name for each backend. With `lower`, an op that has an `element` becomes its lowering.",
    ),
    "gradient": (
        _FORMULAS,
        "Defines the gradient by a formula for each input or the dotted name of a function. "
        "With `instr`, the gradient instruction computes it.",
    ),
    "lower_gradient": (
        _FORMULAS,
        "Lets an op with `gradient: instr` lower its gradient too, by a formula for each "
        "input or the dotted name of a function.",
    ),
    "surrogate_gradient": (
        BOOL,
        "If true, the gradient differs from the derivative on purpose, and `nodegen test` "
        "accepts that.",
    ),
    "commutative": (
        BOOL,
        "If true, the first two inputs may swap, so patterns match them in either order.",
    ),
    "exact": (BOOL, "If true, the op only moves or picks elements, and so rounds nothing."),
    "unique": (
        BOOL,
        "If true, the results are unspecified, so equal nodes are neither merged nor folded.",
    ),
    "fold": (BOOL, "If false, the op stays in the program even when its inputs are constants."),
    "serialize": (BOOL, "If false, a module with this op cannot be saved."),
    "onnx": (
        ListOf(ONNX),
        "Lists the ONNX operators that map straight to this op, for import and export.",
    ),
    "examples": (
        ListOf(EXAMPLE),
        "Lists calls of the op and their results, for `nodegen test` to check.",
    ),
}
OPERAND = Record(
    {
        "kind": (
            Word("operand kind", ("in", "out", "inout", "scratch")),
            "Says whether the instruction reads the operand, writes it, does both, or uses it as "
            "scratch.",
        ),
        **_GROUP,
        "bytes": (TEXT, "Gives a formula for the size of a scratch operand in bytes."),
        "type": (
            TEXT,
            "Gives a formula for the type of an `out` operand that is not a result of the node.",
        ),
        "result": (TEXT, "Names the result of the node that an `inout` operand ends up holding."),
        "memory": (
            _NAMES,
            "Names the memories that the operand may lie in. The default is `host`.",
        ),
    },
    short="kind",
)
CHECK = Either(
    Word("check", ("no_verify",)),
    Record(
        {
            "same_shape": (_NAMES, "Lists operands that must have the same shape."),
            "same_type": (_NAMES, "Lists operands that must have the same element type and shape."),
            "same_element_type": (_NAMES, "Lists operands that must have the same element type."),
            "element_type": (
                _TYPES,
                "Maps an operand's name to the element types that it may have.",
            ),
            "type_check": (TEXT, "Gives a condition that the operands and members must meet."),
            "hook": (
                TEXT,
                "Gives the dotted name of a function that checks the instruction.",
            ),
        }
    ),
)
INSTR_GRADIENT = Record(
    {
        "original": (
            _NAMES,
            "Lists the operands of the forward instruction that the gradient instruction reads.",
        ),
        "grads": (
            _NAMES,
            "Lists operands for which the gradient instruction has one named `<operand>_grad`. It "
            "reads the gradients of outputs, and writes those of inputs.",
        ),
        "optional": (
            _NAMES,
            "Lists those of `grads` whose gradient the kernel gets as None when nothing reads it.",
        ),
        "scratch": (
            MapOf(TEXT),
            "Declares scratch operands, each with a formula for its size in bytes.",
        ),
        "kernel": (
            TEXT,
            "Gives the dotted name of the NumPy kernel, which writes its outputs in place.",
        ),
        "element": (ListOf(TEXT), "Defines each gradient by an assignment over indices."),
    }
)
_INSTR: _Keys = {
    **_SHARED,
    "method": (
        TEXT,
        "Names the builder method, without its `create_`. The default is the name in snake "
        "case.",
    ),
    "operands": (
        MapOf(OPERAND),
        "Declares the buffers that the instruction reads and writes, in order.",
    ),
    "type": (TEXT, "Gives a formula for the instruction's own type."),
    "verify": (
        ListOf(CHECK),
        "Lists checks that the operands must pass whenever the IR is verified.",
    ),
    "backend_verify": (ListOf(CHECK), "Lists checks that the backend makes on the final IR only."),
    "auto_irgen": (
        TEXT,
        "Names the op whose nodes become this instruction. Operands are paired by name.",
    ),
    "gradient": (INSTR_GRADIENT, "Declares the instruction that computes this one's gradient."),
    "copies": (
        TEXT,
        "Gives the dotted name of a function that says when the instruction is a plain copy.",
    ),
    "no_op": (
        BOOL,
        "If true, the instruction needs no kernel, and only marks its outputs as written.",
    ),
    **device_schema.INSTRUCTION_KEYS,
}
REWRITE = Record(
    {
        **_DOC,
        "match": (
            TEXT,
            "Gives the pattern of ops that the rule replaces, such as `relu(relu(x))`.",
        ),
        "roots": (
            _NAMES,
            "Lists the ops or traits on which the `replace` function is tried, in place of a "
            "`match`.",
        ),
        "tested_on": (TEXT, "With `roots`, gives a pattern for `nodegen test` to try the rule on."),
        "looks_for": (
            _NAMES,
            "Lists the ops that the function looks for below one of `roots`. `nodegen test` "
            "builds its cases from them.",
        ),
        "let": (MapOf(TEXT), "Names formulas that `when` and `replace` can use."),
        "when": (ListOf(TEXT), "Lists conditions that the pattern's variables must meet."),
        "replace": (
            _FORMULAS,
            "Gives the replacement, as a formula for each result or the dotted name of a "
            "function.",
        ),
        "shared": (
            BOOL,
            "If true, the rule also applies where a value inside the pattern has other users.",
        ),
        "stage": (
            Word("stage", RULE_STAGES, is_open=True),
            "Names the stage in which the rule runs. The default is `simplify`.",
        ),
        "priority": (
            INT,
            "Rules with a higher priority are tried first. Equal ones go in the order of the "
            "files.",
        ),
        "backend": (TEXT, "Names the only backend that uses the rule."),
        "examples": (
            ListOf(EXAMPLE),
            "Lists values of the pattern's variables on which the rule applies, for `nodegen "
            "test`.",
        ),
    }
)
STAGE = Record(
    {
        **_DOC,
        "before": (TEXT, "Names the stage that this one runs just before."),
        "after": (TEXT, "Names the stage that this one runs just after."),
        "alone": (BOOL, "If true, the stage runs without the rules of `simplify`."),
        "required": (BOOL, "If true, the stage also runs when optimization is off."),
        "backend": (TEXT, "Names the only backend that has this entry."),
    }
)
ATEN = Record(
    {
        "let": (MapOf(TEXT), "Gives names to formulas, which `is` and the condition may use."),
        "is": (TEXT, "Gives the results, as a formula or the dotted name of a function."),
    }
)
NODE, INSTR = Record(_NODE), Record(_INSTR)
FILE = Record(
    {
        "version": (INT, "Gives the version of the spec language, which is 1."),
        "extends": (
            _NAMES,
            "Names the generated packages that this op set builds on. The default is "
            "`nodegen_ops`.",
        ),
        "bases": (MapOf(NODE), "Declares sets of keys that nodes take over with `base`."),
        "instr_bases": (
            MapOf(INSTR),
            "Declares sets of keys that instructions take over with `base`.",
        ),
        "functions": (
            MapOf(TEXT),
            "Gives the dotted names of Python functions that formulas may call, such as for "
            "shapes.",
        ),
        "builder_methods": (
            MapOf(TEXT),
            "Gives the dotted names of Python functions that become methods of the GraphBuilder.",
        ),
        "backends": (
            MapOf(TEXT),
            "Maps each name that `compile` takes to the dotted name of a backend class.",
        ),
        "nodes": (MapOf(NODE), "Declares the ops of the graph."),
        "instrs": (MapOf(INSTR), "Declares the instructions of the IR."),
        "values": (
            MapOf(TEXT),
            "Gives the dotted names of buffer classes that are written by hand.",
        ),
        "kernels": (
            MapOf(_BY_BACKEND),
            "Gives an instruction, even an inherited one, a kernel of its own on each of some "
            "backends.",
        ),
        "irgen": (
            MapOf(_BY_BACKEND),
            "Gives an op, even an inherited one, an IRGen case of its own on each of some "
            "backends.",
        ),
        "supports": (
            MapOf(MapOf(ListOf(TEXT))),
            "Lists, for an op and a backend, the conditions on which that backend's IRGen case "
            "takes a node.",
        ),
        **device_schema.FILE_KEYS,
        "stages": (
            MapOf(STAGE),
            "Declares stages of your own, which rules can name as their `stage`.",
        ),
        "aten": (
            MapOf(Either(TEXT, ATEN)),
            "Says what operators of PyTorch mean, as formulas over their arguments.",
        ),
        "rewrites": (MapOf(REWRITE), "Declares rules of the optimizer."),
    }
)
