"""The pages of the manual, and a way to follow one as its reader would.

A page's code blocks run in order, in one folder, and its Python in one namespace:

- A block that starts with `# file: NAME` or `// file: NAME` is written to that file.
- Any other `python` block runs, and so does each line of an `sh` block.
- Other blocks, such as `py` and `console`, are for reading only.
"""

import re
import shlex
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
DOCS = ROOT / "docs"
TUTORIALS = sorted((DOCS / "tutorials").glob("*.md"))
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

# Each page gets a process, since it generates and imports packages of its own.
PRELUDE = """\
import importlib, os, pathlib, subprocess, sys
sys.dont_write_bytecode = True
os.environ["PATH"] = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
page = {"__name__": "__main__"}
def write(name, text):
    pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
    pathlib.Path(name).write_text(text, encoding="utf-8")
def shell(line):
    subprocess.run(line, shell=True, check=True)
def python(text, name):
    importlib.invalidate_caches()
    exec(compile(text, name, "exec"), page)
"""


@dataclass(frozen=True)
class Block:
    language: str
    code: str
    file: str | None
    lines_before: int


def blocks(page):
    text = page.read_text(encoding="utf-8")
    for match in BLOCK.finditer(text):
        code, file = textwrap.dedent(match[3]), None
        if named := re.match(r"(?:#|//) file: (\S+)\n", code):
            code, file = code[named.end() :], named[1]
        yield Block(match[2], code, file, text.count("\n", 0, match.start(3)))


def as_case(page):
    """A page as a test's parameter. `make test-models` has those that need PyTorch."""
    needs_torch = any("import torch" in block.code for block in blocks(page))
    return pytest.param(page, marks=[pytest.mark.models] * needs_torch)


def prose(page):
    """A page without its code blocks."""
    return BLOCK.sub("", page.read_text(encoding="utf-8"))


def steps(page, python=(sys.executable,)):
    """A line of Python for each thing that a page tells its reader to do."""
    nodegen = f'nodegen() {{ {shlex.join(python)} -m nodegen "$@"; }}'
    for block in blocks(page):
        if block.file:
            yield f"write({block.file!r}, {block.code!r})"
        elif block.language == "python":
            # The blank lines make a traceback show the page's own line numbers.
            padded = "\n" * block.lines_before + block.code
            yield f"python({padded!r}, {str(page)!r})"
        elif block.language == "sh":
            for line in block.code.replace("\\\n", " ").splitlines():
                if line.startswith("cd "):
                    yield f"os.chdir({shlex.split(line, comments=True)[1]!r})"
                else:
                    yield f"shell({f'{nodegen}; {line}'!r})"


def follow(page, folder, python=(sys.executable,), environment=None):
    """Do all that a page says, in `folder`, with the command `python` as the interpreter."""
    script = PRELUDE + "\n".join(steps(page, python))
    done = subprocess.run(
        [*python, "-"], input=script, cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr
