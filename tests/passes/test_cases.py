"""Each file of cases/ has a text, the `nodegen opt` options for it, and what must come out."""

import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import nodegen_runtime as rt
from nodegen.cli import main

CASES = sorted(Path(__file__).with_name("cases").glob("*.nodegen"))
FILECHECK = Path(sys.executable).with_name("filecheck")


def options_of(case):
    return shlex.split(case.read_text("utf-8").splitlines()[0].removeprefix("// RUN:"))


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_before_and_after(case, capsys):
    assert main(["opt", str(case), *options_of(case)]) == 0
    after = capsys.readouterr().out
    done = subprocess.run([FILECHECK, case], input=after, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr + after


def test_each_standard_pass_has_a_case():
    tested = {options_of(case)[1].split(",")[-1] for case in CASES}
    assert set(rt.STAGES) <= tested
