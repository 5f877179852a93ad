"""Runs the code blocks of each page, in order, in one namespace, in an empty folder.

A `python` block runs. A block that starts with `# file: NAME` or `// file: NAME` is written to that
file. Of an `sh` block, the `nodegen` and `cd` lines run. Other blocks, such as `py` and `console`,
are for reading only.
"""

import os
import re
import shlex
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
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


def steps(path):
    """A line of Python for each thing that a page tells its reader to do."""
    text = path.read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        language, code = block[2], textwrap.dedent(block[3])
        if named := re.match(r"(?:#|//) file: (\S+)\n", code):
            yield f"write({named[1]!r}, {code[named.end():]!r})"
        elif language == "python":
            # The blank lines make a traceback show the page's own line numbers.
            padded = "\n" * text.count("\n", 0, block.start(3)) + code
            yield f"python({padded!r}, {str(path)!r})"
        elif language == "sh":
            for line in code.replace("\\\n", " ").splitlines():
                if line.startswith("cd "):
                    yield f"os.chdir({shlex.split(line, comments=True)[1]!r})"
                elif line.startswith("nodegen "):
                    function = f'nodegen() {{ {shlex.quote(sys.executable)} -m nodegen "$@"; }}'
                    yield f"shell({f'{function}; {line}'!r})"


PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize("page", [p for p in PAGES if any(steps(p))], ids=lambda p: p.name)
def test_the_code_of_a_page_runs(page, tmp_path):
    script = PRELUDE + "\n".join(steps(page))
    done = subprocess.run(
        [sys.executable, "-"], input=script, cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_to_files(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"(?<!\\)\]\((?!\w+:)([^)#]+)", prose)
    assert [name for name in targets if not os.path.exists(page.parent / name)] == []
