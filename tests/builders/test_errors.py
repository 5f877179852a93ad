"""A bad spec and its message, side by side."""

import pytest

import nodegen_runtime as rt
from nodegen.builders import names
from nodegen.diagnostics import CommandError
from nodegen_runtime import opdef
from specs import SCALE, build


def errors(folder, text, **others):
    with pytest.raises(CommandError) as caught:
        build(folder, text, **others)
    return str(caught.value).replace(f"{folder}/", "")


def op(*lines, name="A", base="unary"):
    return f"  {name}:\n    base: {base}\n" + "".join(f"    {line}\n" for line in lines)


def node(*lines, **options):
    return "nodes:\n" + op(*lines, **options)


def instr(*lines, of=()):
    body = "".join(f"    {line}\n" for line in ("kernel: m.k", "auto_irgen: A", *lines))
    return f"{node(*of)}instrs:\n  A:\n{body}"


def rule(match, replace="x", *lines):
    body = "".join(f"    {line}\n" for line in (f"match: {match}", f"replace: {replace}", *lines))
    return f"rewrites:\n  R:\n{body}"


def test_all_errors_come_at_once_with_carets_and_suggestions(tmp_path):
    text = """\
        nodes:
          A:
            base: unary
            requires: [1]
            compute: >-
              input +
                tanhh(input)
            gradient: {input: "grad * resul"}
        """
    assert errors(tmp_path, text).splitlines() == [
        "ops.yaml:4:5: error: unknown key 'requires'; did you mean 'require'?",
        "    4 |     requires: [1]",
        "      |     ^",
        "ops.yaml:7:9: error: unknown function 'tanhh'; did you mean 'tanh'?",
        "    7 |         tanhh(input)",
        "      |         ^",
        "ops.yaml:8:31: error: unknown name 'resul'; did you mean 'result'?",
        '    8 |     gradient: {input: "grad * resul"}',
        "      |                               ^",
        "3 errors",
    ]


def test_duplicates_show_both_places(tmp_path):
    found = errors(tmp_path, SCALE + "    inputs: {}\n", other=SCALE)
    assert "ops.yaml:12:5: error: duplicate key 'inputs'" in found
    assert "ops.yaml:5:5: note: first given here" in found
    assert "other.yaml:2:3: error: the node Scale is defined twice" in found
    assert "ops.yaml:2:3: note: first defined here" in found


DEST_SRC = "operands: {dest: out, src: in}"
INTS = "types: {T: int}"
MODE = "members: {mode: {type: enum, cases: [up, down]}, flag: bool}"
MASKED = "inputs: {mask: 'bool[*shape]'}"
CASES = [
    (node(INTS, "compute: where(input > 0 & input < 5, input, 0)"), "add parentheses"),
    (node(INTS, MASKED, "lower: where(mask | input > 0, input, 0)"), "add parentheses"),
    (node("compute: input", "require: [len(shape) > 0 & len(shape) < 5]"), "add parentheses"),
    (node("compute: input & 15"), "`&` works on integers and bools"),
    (node("element: result[*i] = ~(input[*i] * 2)"), "`~` works on integers and bools"),
    (node(MODE, "compute: ceil(input) if mode == 'upp' else input"), "did you mean 'up'?"),
    (node(MODE, "compute: input if mode in ['up', 'left'] else 0"), "unknown case of mode: 'left'"),
    (node(MODE, "compute: input if mode == 1 else 0"), "unknown case of mode: '1'"),
    (node(MODE, "compute: input if flag == 'true' else 0"), "flag is no text"),
    (node(MODE, "let: {how: mode}", "lower: input if 'dwon' != how else -input"), "mean 'down'?"),
    (node(MODE, "compute: input", "gradient: {input: grad if mode == 'upp' else 0}"), "'upp'"),
    (node("compute: input", "require: [T != 'flaot16']"), "did you mean 'float16'?"),
    (node("compute: input if input.dtype == 'flaot16' else 0"), "did you mean 'float16'?"),
    (rule("gelu(x, how)", "x", "when: how == 'tahn'"), "did you mean 'tanh'?"),
    (
        instr(
            MODE,
            "operands: {dest: out, src: in}",
            "verify: [{type_check: mode != 'upp'}]",
            of=[MODE],
        ),
        "'upp'",
    ),
    (node("compute: ! input"), "YAML drops this `!`"),
    (node("element: result[*i] = requantize(input[*i], 2, 0)"), "as in `cast(0, int8)`"),
    (node("compute: quantize(input, 2, 0)"), "'zero_point' decides the element type"),
    (instr("operands: {dest: out, src: in}", of=["members: {k: float}"]), "A has no member 'k'"),
    (node(), "A has no behaviour"),
    (node("compute: input", base="unar"), "unknown base 'unar'; did you mean 'unary'?"),
    ("bases: {a: {base: b}, b: {base: a}}\n" + node(base="a"), "bases form a cycle"),
    (node("compute: input", name="Save"), "'save' cannot be a builder method"),
    (node("compute: input", name="Gradients"), "the GraphBuilder has its own gradients"),
    (node("compute: input", name="Lambda"), "it is a Python keyword; choose another"),
    (node("compute: input", name="Copy"), "the IRBuilder has its own create_copy"),
    (node("compute: input", name="lower"), "'lower' cannot name a node"),
    (
        node("compute: input") + op("lower: input", "method: a", name="B"),
        "method a is defined twice",
    ),
    (
        node("compute: input", "gradient: {input: grad}") + op("lower: input", name="AGrad"),
        "AGrad is defined twice",
    ),
    (node("lower: b(input)") + op("lower: a(input)", name="B"), "a lowering cycle: "),
    (node("lower: a(input)"), "a lowering cycle: a is defined by itself"),
    (node("compute: b(input)") + op("compute: a(input)", name="B"), "a compute cycle: "),
    (node("compute: sum(input, [0])"), "sum is not element-wise"),
    (node("compute: max(input, 0)"), "use maximum"),
    (node("compute: input and input"), "use &, | and ~"),
    (node("compute: 1 if input > 0 else 0"), "`where` chooses between elements"),
    (node("compute: {result: input}"), "write one formula, as in `compute: input * 2`"),
    (node("compute: np.rint(input)"), "write `round(...)`"),
    (node("compute: input.clamp(0, 1)"), "write `clip(x, ...)`"),
    (node("compute: arctan(input)"), "did you mean 'atan'?"),
    (node("compute: input", "require: [input >= 0]"), "say in `domain: [low, high]`"),
    (node("compute: input", "members: {a: VectorUnsigned}"), "write 'unsigneds'"),
    (node("compute: input +"), "cannot parse this formula"),
    (node("compute: __import__('os').system('ls')"), "calls functions by their names alone"),
    (node("compute: input.__class__"), "unknown attribute '__class__'"),
    (
        node("compute: (lambda x=input: x)").replace("(lambda x=input: x)", '"lambda: 1"'),
        "(Lambda)",
    ),
    (node("lower: sum(input, axis=[0])"), "unknown argument of sum 'axis'; did you mean 'axes'?"),
    (node("lower: sum(input)"), "sum needs the argument 'axes'"),
    (node("lower: sum(input, 0)"), "'axes' of sum is a member of type ints, found 0"),
    (node("lower: gelu(input, 'tan')"), "did you mean 'tanh'?"),
    (node("lower: max_pool(input, [1])"), "expected a tensor, found several named results"),
    (node("let: {a: b, b: a}", "lower: a"), "is defined in terms of itself"),
    (node("require: [relu(input)]", "lower: input"), "relu builds a tensor"),
    (node("results: {result: 'T[shape]'}", "lower: input"), "write *shape"),
    (node("results: {result: 'T[n]'}", "lower: input"), "unknown name 'n'"),
    (node("inputs: {input: 'U[n]'}", "lower: input"), "unknown element type 'U'"),
    (node("inputs: {input: 'T[*a, *b]'}", "lower: input"), "only one *name"),
    (node("inputs: {input: T}", "lower: input"), "expected a signature"),
    (node("types: {T: flaot}", "lower: input"), "did you mean 'float'?"),
    (node("members: {m: {type: unsigned, default: -1}}", "lower: input"), "not negative"),
    (node("members: {m: enum}", "lower: input"), "has a list of `cases`"),
    (node("members: {input: int}", "lower: input"), "the name 'input' is defined twice"),
    (node("compute: input", "gradient: {inptu: grad}"), "did you mean 'input'?"),
    (node("compute: input", "gradient: instr"), "`gradient: instr` needs an `instrs` entry"),
    (node("kernel: nodots"), "expected a dotted name"),
    (
        node("compute: input", "examples: [{given: {input: [[1], []]}}]"),
        "rows of this tensor differ",
    ),
    (
        instr("operands: {dest: out, source: in}"),
        "A does not fit the node A: unknown input 'source'",
    ),
    (instr("operands: {dest: out}"), "'input' has no operand"),
    (instr(DEST_SRC, "members: {lag: int}"), "does not fit the node A: unknown member 'lag'"),
    (instr(DEST_SRC, "members: {k: int}", of=["members: {k: float}"]), "the member 'k' differ"),
    (instr(DEST_SRC, "in_place: {src: dest}"), "'src' is not an `out` operand"),
    (instr(DEST_SRC, "verify: [{same_shape: [dest, scr]}]"), "did you mean 'src'?"),
    (instr("operands: {dest: out, src: in, work: scratch}"), "has its size in `bytes`"),
    (rule("x"), "a pattern starts with an op"),
    (rule("rleu(x)"), "unknown op 'rleu'; did you mean 'relu'?"),
    (rule("relu(x)", "y"), "unknown name 'y'"),
    (rule("leaky_relu(x, x)"), "'x' is a tensor elsewhere in the pattern"),
    (rule("relu(max_pool(x, k))"), "choose a result of max_pool: .result, .argmax"),
]


@pytest.mark.parametrize("text, message", CASES, ids=[message for _, message in CASES])
def test_one_fault_gives_one_error(tmp_path, text, message):
    found = errors(tmp_path, text)
    assert found.startswith("ops.yaml:")
    assert message in found.splitlines()[0]
    assert found.endswith("\n1 error")


@pytest.mark.parametrize(
    "name", ["from", "2d", "name", "results", "self", "np", "_x", "é", "ANode"]
)
@pytest.mark.parametrize("entry", ["members: {%s: int}", "inputs: {%s: 'T[]'}"])
def test_a_name_that_would_break_the_output_is_refused(tmp_path, name, entry):
    assert f"{name!r} cannot be" in errors(tmp_path, node(entry % name, "compute: input"))


def test_a_long_chain_of_let_names_is_fine_until_it_explodes(tmp_path):
    def chain(step):
        lets = ", ".join(f"a{i + 1}: {step.format(i)}" for i in range(40))
        return node(f"let: {{a0: input, {lets}}}", "lower: a40")

    assert build(tmp_path, chain("tanh(a{0})")).nodes[0].lower[0].expr.depth == 82
    assert "past 128 levels or 1,000,000 terms" in errors(tmp_path, chain("a{0} + a{0}"))


def test_a_let_name_counts_once_unless_it_is_written_out_at_each_use(tmp_path):
    lets = ", ".join(f"a{i + 1}: a{i} + a{i}" for i in range(14))
    entry = [f"let: {{a0: input, {lets}}}", "members: {flag: bool}"]
    assert build(tmp_path, node(*entry, "lower: a14")).nodes[0].lower[0].expr.size > 20_000
    guarded = node(*entry, "lower: a14 if flag else input")
    assert "code is past 20,000 terms" in errors(tmp_path, guarded)


def test_a_packs_function_hides_an_op_of_its_name(tmp_path):
    text = "functions: {flip: m.f}\n" + node("require: [flip(shape)]", "lower: input")
    assert build(tmp_path, text).nodes[0].requires[0].expr.name == "m.f"


def test_the_reserved_names_cover_the_runtime():
    def public(*classes):
        return {name for cls in classes for name in dir(cls) if not name.startswith("_")}

    assert public(rt.Node, opdef.GradNode, opdef.ComputeInstruction) <= names.FIELD_RESERVED
    # A spec's `builder_methods` is meant to override that one.
    assert public(opdef.BaseGraphBuilder) - {"size_as_value"} <= names.GRAPH_METHOD_RESERVED
    creators = {name[7:] for name in public(opdef.BaseIRBuilder) if name.startswith("create_")}
    assert creators == names.IR_METHOD_RESERVED
