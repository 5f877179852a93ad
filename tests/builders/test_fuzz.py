"""Damaged specs give one of our errors or working code. To run many: python FILE N"""

import random
import re
import sys
import tempfile
from pathlib import Path

import black
import pytest

from nodegen.diagnostics import CommandError
from nodegen.emit.render import BREAK, render_package
from specs import build

FIXTURE = Path(__file__).parents[1] / "fixtures" / "sink" / "specs"
TEXT = "---\n".join(path.read_text(encoding="utf-8") for path in sorted(FIXTURE.iterdir()))
TOKENS = re.findall(r"\w+|\s+|.", TEXT)
ODD = [
    "None",
    "[]",
    "{}",
    "*",
    "-1",
    "1e999",
    "''",
    "_",
    "()",
    ".shape",
    "[0]",
    "é",
    " if ",
    "True",
]


def damaged(seed):
    pick, tokens = random.Random(seed), TOKENS.copy()
    words = [index for index, token in enumerate(tokens) if token[0].isalnum()]
    at = pick.choice(words)
    match pick.randrange(5):
        case 0:
            lines = TEXT.splitlines(keepends=True)
            del lines[pick.randrange(len(lines))]
            return "".join(lines)
        case 1:
            tokens[at] = pick.choice(ODD)
        case 2:
            tokens[at] += pick.choice(ODD)
        case _:
            near = words.index(at) + pick.randint(-25, 25)
            tokens[at] = tokens[words[near % len(words)]]
    return "".join(tokens)


def outcome(folder, seed):
    try:
        opset = build(folder, damaged(seed).encode())
    except CommandError as error:
        assert re.match(r".*ops\.yaml:\d+:\d+: error: ", str(error)), seed
        return "refused"
    for path, text in render_package(opset, use_cache=False).items():
        if path.endswith(".py"):
            compile(text.replace(BREAK, "\n"), path, "exec")
    return "generated"


def test_damaged_specs_never_crash_the_generator(tmp_path):
    assert {outcome(tmp_path, seed) for seed in range(60)} == {"refused", "generated"}


@pytest.mark.parametrize("formula", ["input" + " + input" * 60, "tanh(" * 60 + "input" + ")" * 60])
def test_a_formula_at_the_nesting_limit_can_be_formatted(tmp_path, formula):
    text = f"nodes:\n  A:\n    base: unary\n    compute: {formula}\n"
    family = render_package(build(tmp_path, text), use_cache=False)["families/ops.py"]
    formatted = black.format_str(family.replace(BREAK, "\n"), mode=black.Mode())
    (own,) = re.findall(r"def formula\(.*?\n\n\n", formatted, re.DOTALL)
    assert own.count("prims.") == 60


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        found = [outcome(Path(name), seed) for seed in range(int(sys.argv[1]))]
    print({kind: found.count(kind) for kind in set(found)})
