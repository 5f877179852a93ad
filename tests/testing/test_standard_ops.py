"""Every standard op and rule passes the checks that its spec implies."""

import re
from pathlib import Path

import pytest

from nodegen.builders.load import load_package
from nodegen.testing import check, names


@pytest.mark.parametrize("name", names("nodegen_ops"))
def test_from_spec(name):
    check("nodegen_ops", name, draws=5, strict=True)


def test_every_op_has_a_doc_and_an_example():
    ops = [op for op in load_package("nodegen_ops").nodes if op.method and not op.forward]
    assert len(ops) > 50
    assert [op.name for op in ops if not op.doc] == []
    assert [op.name for op in ops if not op.examples] == []


def test_the_manual_lists_the_few_ops_without_a_formula():
    ops = [op for op in load_package("nodegen_ops").nodes if op.method and not op.forward]
    lacking = [op.name for op in ops if not (op.compute or op.element or type(op.lower) is tuple)]
    page = (Path(__file__).parents[2] / "docs/guides/elements.md").read_text()
    rows = re.findall(r"(?m)^\| (.*?) \| .*\. \|$", page.partition("## Ops without a formula")[2])
    assert sorted(", ".join(rows).split(", ")) == sorted(lacking)
    assert len(lacking) <= 15
