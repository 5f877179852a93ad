"""Bad text and its message, side by side; the limits; and damaged text.

To damage many: python tests/toolkit/text/test_errors.py N
"""

import random
import re
import sys
from pathlib import Path

import pytest

import nodegen_c_ops
import nodegen_runtime as rt
from nodegen_toolkit import text
from nodegen_toolkit.text import tokens
from random_graphs import random_graph
from varying_modules import FUNCTIONS

X = "%x = placeholder : float32[2]\n"


def graph(*lines):
    return X + "function main {\n" + "\n".join(lines) + "\n}\n"


N = "dim n\n%v = placeholder : float32[n]\n"
KEEP = "module keep {\n" + X + "%y = placeholder : float32[2]\nfunction f {\nSave(%x, %y)\n}\n}\n"


def ir(*lines):
    return "ir main {\n" + X + "\n".join(lines) + "\n}\n"


def test_an_error_has_its_line_its_column_and_a_caret():
    with pytest.raises(text.ParseError) as caught:
        text.loads(graph("  %y = Add(%x, %z)"), path="a.nodegen")
    assert str(caught.value).splitlines() == [
        "a.nodegen:3:16: error: nothing before this defines %z; known: 'x'",
        "    3 |   %y = Add(%x, %z)",
        "      |                ^",
    ]
    assert (caught.value.line, caught.value.column) == (3, 16)


# `§` marks where the caret must point.
BAD = {
    "§": "the text is empty",
    "nodegen §2": "expected version 1",
    "§hello": "expected a placeholder, a constant or a function",
    X + "§" + X: "%x is defined twice",
    "%x = placeholder : §flaot32[2]": "did you mean 'float32'",
    "%x = placeholder : §float32[-1]": "sizes of 0 or more",
    "%x = placeholder : §float32[2 3]": "commas between them",
    "%x = placeholder : float32[2] §extra": "expected the end of the line",
    f"%x = placeholder : §int8[{'1, ' * 40}1]": "past the limit of 32",
    "%c = constant §[1, 2] : float32[3]": r"found the shape \[2\]",
    "%c = constant §[[1], [2, 3]] : float32[3]": "differ in length",
    "%c = constant §[300] : int8[1]": "300 .* int8",
    "%c = constant §[1.5] : int8[1]": "1.5 is not a value of int8",
    "%c = constant §[1e10] : float16[1]": "too large for float16",
    "%c = constant [§1e999] : float64[1]": "too large for a float",
    "%c = constant [§\N{MINUS SIGN}1] : float64[1]": "expected a number",
    '%c = constant §base64 "AAAA" : float32[1]': "expected the 4 bytes",
    '%c = constant §base64 "A!" : float32[1]': "not base64",
    "%c = constant §... : float32[99]": "were left out",
    "%c = constant §0 : int8[1000000, 1000000]": "past the limit of 256 MiB",
    f"%c = constant {'[' * 64}§{'[' * 10_000}": "past the limit of 64 levels",
    X + "§function main {": "lacks its closing",
    "function main {\n}\n§function main {\n}": "already has a function named 'main'",
    "function main uses(§os) {\n}": "needs the pack 'os'",
    graph("§this.Op(%x)"): "needs the pack 'this'",
    graph("§Rleu(%x)"): "did you mean 'Relu'",
    graph("§CLoop([%x])"): "did you mean 'nodegen_c_ops.CLoop'",
    graph("§Constant()"): "no op is named 'Constant'",
    graph("%c = §constant 1 : int8[]"): "put it before the function",
    graph("§Add(%x)"): "needs the argument 'rhs'",
    graph("Relu(%x, §%x)"): "Relu takes input",
    graph("Relu§(%x", "Relu(%x)"): r"lacks its '\)'",
    graph("Elu(%x, §alpah=1)"): "did you mean 'alpha'",
    graph("Elu(%x, 1, §alpha=1)"): "given twice",
    graph("Elu(%x, alpha=§one)"): "member 'alpha': expected a number",
    graph("Elu(%x, alpha=§__import__('this'))"): "expected a number",
    graph('Gelu(%x, §"tanh)'): "unterminated string",
    graph("§MatMul(%x, %x)"): "the rank must be at least 2",
    graph("Relu(%x) : §float32[3]"): r"Relu gives float32\[2\] here",
    graph("Relu(%x) if §%x"): "a predicate must be bool",
    graph("%t = TopK(%x, 1)", "Relu(§%t)"): r"%t:0 \(values\), %t:1 \(indices\)",
    graph("%a = Relu(§%a)"): "nothing before this defines %a",
    ir("Relu(§in %x, %x)"): "the operand 'result' is `out`",
    ir("%t = alloc : float32[2]", "dealloc %t", "§Relu(out %t, %x)"): "%t is not live",
    ir("%c = constant 1 : float32[2]", "§Relu(out %c, %x)"): "%c is constant",
    ir("§%v = view %x at 4 : float32[2]"): "a range inside its base",
    ir("%t = alloc : int8[2]", "§Copy(out %t, %x)"): "dest and src of one type",
    ir("%t = alloc : int8[2]", "inputs(§%t)"): "not a placeholder",
    ir("Neg(out %x, %x) if §%x"): "a predicate must be bool",
    ir("§%y = placeholder : float32[2]", "inputs()", "Neg(out %x, %y)"): "in neither inputs nor",
    '%a = constant 1 : int8[]\n§%b = constant name="a" 1 : int8[]': "a constant named 'a'",
    ir("§dealloc %x"): "not allocated",
    ir() + "§ir other {": "it holds one IR function",
    "%x = placeholder : §float32[n]": "no dim is named 'n'",
    N + "%x = placeholder : §float32[n +]": r"in 'n \+': expected a number",
    N + "%x = placeholder : §float32[?]": "only a Save to it can tell",
    N + "%x = placeholder : §float32[2 * ?]": "can only be a whole size",
    N + "%c = constant 0 : §float32[n]": "have to be numbers",
    N + "dim §n": "declared twice",
    "dim §n(mx=3)": "did you mean 'max'",
    "dim n(max=3, §max=3)": "given twice",
    "dim §n(max=3, example=4)": "`example` is an integer, from 0 to 3",
    N + graph("Relu(%v) : §float32[n + 1]"): r"Relu gives float32\[n\] here",
    N + graph("Splat(§[m], 0)"): "member 'shape': no dim is named 'm'",
    N + graph('Splat(§["?1"], 0)'): r"no result before this has the size \?1",
    N + graph("Splat([2 §* n], 0)"): "stands in quotes",
    N + graph("assume §n > 1"): "a guard in quotes",
    N + graph('assume §"n"'): "expected one of ==, !=",
    N + graph('assume §"n - n == 0"'): "depends on no dim",
    N + graph('assume §"n < 2"'): "the examples of the dims break the guard n <= 1",
    "%o = placeholder : float32[?]\n" + graph("§Relu(%o)"): "only a Save to it can tell",
    KEEP + "§" + KEEP: "the module 'keep' is defined twice",
    KEEP + graph("Scan([%x], body=§keep)"): "expected a function, such as @step",
    KEEP + graph("Scan([%x], body=§@kep)"): "did you mean 'keep'",
    KEEP + graph("Scan([%x], body=§@keep(n=1))"): "takes no size 'n' from outside",
    "module a {\n" + graph("Scan([%x], body=§@a)"): "no module before this is named 'a'",
    "module a {\n§module b {": "modules do not nest",
    "§module a {\n}": "has one function, found 0",
    "§module a {\n" + graph(): "lacks its closing",
    "§module a {\n" + graph("Save(%x, %x)") + "}": "cannot read and write 'x'",
    ir('%v = view %x §at "2 * n" : float32[1]'): "no dim is named 'n'",
}


@pytest.mark.parametrize("marked", BAD, ids=range(len(BAD)))
def test_bad_text(marked):
    before = marked[: marked.index("§")]
    with pytest.raises(text.ParseError, match=BAD[marked]) as caught:
        text.loads(marked.replace("§", ""), [nodegen_c_ops])
    place = before.count("\n") + 1, len(before) - before.rfind("\n")
    assert (caught.value.line, caught.value.column) == place
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    "make, message",
    [
        (lambda: "\n" * (tokens.MAX_LINES + 1), "10,000,000 lines"),
        (lambda: "," * (tokens.MAX_TOKENS_IN_LINE + 1), "1,000,000 tokens"),
        (lambda: "function " + '"\\' * 300_001, "string is not valid"),
        (lambda: "%c = constant " + "9" * 100_000, "expected a number"),
    ],
)
def test_what_is_too_large_is_refused_in_a_short_message(make, message):
    with pytest.raises(text.ParseError, match=message) as caught:
        text.loads(make())
    assert len(str(caught.value)) < 600


def test_wrong_arguments():
    with pytest.raises(rt.ModelError, match="takes a string, found bytes"):
        text.loads(b"")
    with pytest.raises(rt.ModelError, match="generated package, found 'nodegen_ops'"):
        text.loads("", ["nodegen_ops"])
    with pytest.raises(rt.ModelError, match="found str"):
        text.dumps("")


ODD = [
    *'[](){},:=%"\\\n\0',
    "none",
    "-1",
    "0",
    "nan",
    "1e400",
    "99999999999999999999",
    "out",
    "if",
    "[]",
    "{}",
    "bool[]",
    "int8[0]",
]


def check_damaged(seed):
    """Damaged text is refused with a place, or else is valid. Gives how many were refused."""
    rng = random.Random(seed)
    function, _ = random_graph(seed % 200)
    if seed % 3 == 0:
        clean = Path(__file__).with_name("by_hand.nodegen").read_text("utf-8")
    elif seed % 3 == 1:
        clean = text.dumps(rt.run_passes(function, ["simplify", "lower", "graph"], "c"))
    else:
        clean = text.dumps(rt.compile(function).ir)
    return check_damage_to(clean, rng)


def check_damage_to(clean, rng):
    words = re.findall(r"\w+|\W", clean)
    refused = 0
    for _ in range(20):
        damaged = list(words)
        for _ in range(rng.choice([1, 1, 2, 5])):
            start = rng.randrange(len(damaged))
            damaged[start : start + rng.choice([0, 1, 1, 3])] = [
                rng.choice(rng.choice([ODD, words, [""]]))
            ]
        try:
            subject = text.loads("".join(damaged), [nodegen_c_ops])
        except text.ParseError as error:
            assert 1 <= error.line <= "".join(damaged).count("\n") + 1
            refused += 1
        else:
            written = text.dumps(subject)
            assert text.dumps(text.loads(written, [nodegen_c_ops])) == written
    return refused


def test_damaged_text():
    assert sum(map(check_damaged, range(90))) > 900


@pytest.mark.parametrize("make", FUNCTIONS)
def test_damaged_text_with_sizes_and_functions(make):
    function, rng = make()[0], random.Random(0)
    for subject in (function, rt.compile(function).ir):
        assert sum(check_damage_to(text.dumps(subject), rng) for _ in range(2)) > 20


if __name__ == "__main__":
    count = int(sys.argv[1])
    print(f"{sum(map(check_damaged, range(count // 20)))} of {count} texts were refused")
