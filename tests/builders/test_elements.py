"""A bad `element`, comprehension, slice or domain, and its message, side by side."""

import pytest

from nodegen.diagnostics import CommandError
from specs import build

ENTRY = """\
nodes:
  A:
    types: {T: float}
    inputs:
      input: T[m, n]
    members: {steps: ints}
    results:
      result: T[m, n]
"""

MISTAKES = {
    "element: input[i, j]": "expected an assignment such as `result[*b, i] = ...`",
    "element: reslt[i, j] = 0": "did you mean 'result'?",
    "element: result[i] = 0": "result has rank 2, but is given 1 indices",
    "element: result[i, i] = 0": "a name of its own",
    "element: result[i, j + 1] = 0": "a name of its own",
    "element: result[*i, *j] = 0": "only one *name",
    "element: result[i, j] = input[i]": "input has rank 2, but is given 1 indices",
    "element: result[i, j] = input * 2": "write input[...] with indices",
    "element: result[i, j] = sum(input[i, :])": "use `sum(... for k in range(n))`",
    "element: result[i, j] = input[i, j / 2]": "write `//` or `int(...)`",
    "element: result[i, j] = input[i, k]": "unknown name 'k'",
    "element: result[i, j] = result[i, j - 1]": "'result' is defined in terms of itself",
    "element: result[i, j] = sum(input[i, k] for k in range(n / 2))": "a range takes integers",
    "element: result[i, j] = softmax(input[i, j])": "softmax is not element-wise",
    "element: result[i, j] = [i, j]": "found a list",
    "element: ['result[i, j] = 0', 'result[i, j] = 1']": "result is assigned to twice",
    "element: result[i, j] = 0\n    compute: input": "cannot stand beside `compute`",
    "element: result[i, j] += input[i, j]": "`+=` adds to an `inout` operand, and result is none",
    "element: result[i, j] = sum(input[*k] for k in ndindex(2))": "takes a list of extents",
    "element: result[i, j] = input[*ndindex(steps)]": "ndindex goes with a reduction",
    "lower: input[input]": "`gather` takes a tensor of them",
    "compute: input[0]": "cannot index a tensor",
    "lower: input\n    require: ['all(s > 0 for s, t in steps)']": "one for each list of a `zip`",
    "lower: input\n    require: ['all(x > 0 for x in input)']": "cannot loop over a tensor",
}


def error(folder, text):
    with pytest.raises(CommandError) as caught:
        build(folder, text)
    return str(caught.value).replace(f"{folder}/", "")


@pytest.mark.parametrize(("lines", "expected"), MISTAKES.items())
def test_a_mistake(tmp_path, lines, expected):
    assert expected in error(tmp_path, f"{ENTRY}    {lines}\n")


def test_an_error_in_a_block_of_assignments_has_its_own_line(tmp_path):
    text = f"{ENTRY}      total: T[m]\n    element: |\n"
    text += "      total[i] = input[i, 0]\n      result[i, j] = totl[i]\n"
    assert error(tmp_path, text).startswith("ops.yaml:12:22: error: unknown name 'totl'")


def test_each_result_needs_an_assignment(tmp_path):
    text = f"{ENTRY}      total: T[m]\n    element: total[i] = 0\n"
    assert "no `element` assigns to the result 'result'" in error(tmp_path, text)


def test_loops_nest_only_so_deeply(tmp_path):
    loops = " ".join(f"for k{depth} in range(n)" for depth in range(17))
    text = f"{ENTRY}    element: result[i, j] = sum(input[i, k0] {loops})\n"
    assert "loops nest past the limit of 16" in error(tmp_path, text)


@pytest.mark.parametrize(
    ("domain", "expected"),
    [
        ("[0, max(m, n)]", "quote a formula that has a comma"),
        ("[2, 1]", "low comes first"),
        ("[0, rows]", "unknown name 'rows'"),
    ],
)
def test_a_bad_domain(tmp_path, domain, expected):
    text = ENTRY.replace("input: T[m, n]", f"input: {{type: 'T[m, n]', domain: {domain}}}")
    assert expected in error(tmp_path, f"{text}    lower: input\n")
