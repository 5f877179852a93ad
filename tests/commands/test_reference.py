import re

from nodegen.emit.reference import render_reference
from nodegen.spec.files import MARK
from specs import build, standard


def test_an_entry_has_signature_members_formula_gradient_and_example(tmp_path):
    spec = """\
    nodes:
      Scale:
        base: unary
        doc: Multiplies by `factor`.
        members:
          factor: {type: float, default: 2, doc: How much.}
        require: [factor > 0]
        compute: input * factor
        gradient: {input: grad * factor}
        examples:
          - given: {input: [1, 2.5]}
            expect: {result: [2, 5]}
      Hidden: {base: unary, backend: chip, compute: input + 1}
    rewrites:
      DropScale: {match: "scale(x, f)", when: f == 1, replace: x}
    """
    lines = render_reference(build(tmp_path, spec), False).splitlines()
    assert MARK in lines[0]
    assert {
        "### Scale",
        "`g.scale(input, factor=2)`",
        "Multiplies by `factor`.",
        "| `input` | input | `T[*shape]` |  |",
        "| `factor` | member | `float` | How much. |",
        "- Requires `factor > 0`",
        "- Formula: `input * factor`",
        "- Gradient of `input`: `grad * factor`",
        "- Example: `scale(input=[1, 2.5])` gives `[2, 5]`",
        "| DropScale | simplify | `scale(x, f)` | `f == 1` | `x` |  |",
    } <= set(lines)
    assert not any("idden" in line for line in lines)


def test_text_from_a_spec_stays_text(tmp_path):
    spec = """\
    nodes:
      Odd:
        base: unary
        doc: "# <b>{{ x }}</b> *a* [b](c) `<kept>` snake_case\\n\\n```"
        members:
          word: {type: string, default: "a`b", doc: "one | `two | three`"}
        compute: input + 1
    """
    lines = render_reference(build(tmp_path, spec), False).splitlines()
    assert r"\# \<b\>{{ x }}\</b\> \*a\* \[b\](c) `<kept>` snake_case \`\`\`" in lines
    assert "`` g.odd(input, word='a`b') ``" in lines
    assert r"| `word` | member | `string` | one \| `two \| three` |" in lines


def test_each_link_of_the_standard_reference_has_one_heading():
    text = render_reference(standard(), False)
    headings = [heading.lower() for heading in re.findall(r"^### (.*)", text, re.MULTILINE)]
    assert re.findall(r"\]\(#(\w+)\)", text) == headings
    assert len(set(headings)) == len(headings) > 50
