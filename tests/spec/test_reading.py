"""Files as people save them, and files past the limits."""

import pytest

from nodegen.diagnostics import CommandError
from nodegen.emit.render import render_package
from specs import SCALE, build

MERGED = """\
x-shared: &shared
  types: {T: float}
  inputs: {input: &any "T[*shape]"}
nodes:
  Scale:
    <<: *shared
    doc: >
      Multiplies by a factor,
      à la carte.
    members: {factor: {type: float, default: 0.001}}
    results: {result: *any}
    compute: input * factor
"""
VARIANTS = {
    "bom": b"\xef\xbb\xbf" + SCALE.encode(),
    "crlf": SCALE.replace("\n", "\r\n").encode(),
    "cr": SCALE.replace("\n", "\r").encode(),
    "markers": f"%YAML 1.1\n---\n{SCALE}...\n",
    "no last newline": SCALE.rstrip(),
    "trailing spaces": SCALE.replace("\n", "  \n"),
    "anchors and merge keys": MERGED,
    "quoted": SCALE.replace("input * factor", "'input * factor'"),
    "block formula": SCALE.replace("input * factor", "|\n      input\n        * factor"),
    **{
        word: SCALE.replace("0.001", word)
        for word in ("1e-3", "1E-03", "+.001", "0.00_1", '"0.001"')
    },
}


def code(folder, text, **others):
    files = render_package(build(folder, text, **others), use_cache=False)
    return {path: text for path, text in files.items() if path.endswith(".py")}


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_gives_the_same_code(tmp_path, name):
    assert code(tmp_path, VARIANTS[name]) == code(tmp_path, SCALE)


def test_an_empty_file_adds_nothing(tmp_path):
    assert code(tmp_path, SCALE) == code(tmp_path, SCALE, empty="", blank="# To do\nnodes:\n")


BOMB = "x-0: &a0 [x, x, x, x, x, x, x, x]\n" + "".join(
    f"x-{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 8)}]\n" for i in range(1, 30)
)
DEEP_ALIASES = "x-0: &a0 x\n" + "".join(f"x-{i}: &a{i} [*a{i - 1}]\n" for i in range(1, 2000))


@pytest.mark.parametrize(
    "text, message",
    [
        (SCALE.encode("latin-1"), "ops.yaml:3:1: error: this is not UTF-8"),
        (SCALE.encode("utf-16"), "ops.yaml:1:1: error: this is not UTF-8"),
        (SCALE.replace("    types", "\ttypes"), "indent with spaces, not tabs"),
        (SCALE.replace("factor,", "factor\0"), "ops.yaml:3:32: error: YAML does not allow"),
        (SCALE.replace("0.001", '"0,001"'), "use a decimal point"),
        (SCALE.replace("0.001", "010"), "may be octal or decimal"),
        ("nodes:\n  A:\n    inputs: {x: T[m, n]}", "quote a signature or formula, or use block"),
        ("nodes:\n  A:\n    compute: *x", "no complete anchor &x"),
        ("nodes: !!python/object/apply:os.system [ls]", "expected a mapping"),
        ("x-a: &a [*a]", "no complete anchor &a"),
        (f"```yaml\n{SCALE}```", "remove the Markdown fence"),
        (SCALE.replace("doc: ", "doc:\xa0"), "no-break space"),
        ("version: 2", "reads specs of version 1"),
        ("- nodes", "ops.yaml:1:1: error: expected a mapping"),
        ("x-a: " + "[" * 200 + "]" * 200, "past the limit of 64 levels"),
        ("x-a: " + "[" * 100_000, "nesting"),
        (DEEP_ALIASES, "past the limit of 64 levels"),
        (BOMB, "with aliases expanded"),
        (b"#" * (17 << 20), "past the limit of 16 MiB"),
        (SCALE.replace("input * factor", "input" + " + input" * 1000), "limit of 4000 characters"),
        (SCALE.replace("input * factor", "-" * 3000 + "input"), "limit of 64 levels"),
    ],
    ids=lambda value: value[:40] if isinstance(value, str) else "bytes",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(CommandError) as caught:
        build(tmp_path, text)
    assert message in str(caught.value)
