"""Builds op sets from spec text, for the generator's tests."""

import textwrap
from functools import cache

from nodegen.builders.load import load_package
from nodegen.builders.opset_builder import OpSetBuilder
from nodegen.diagnostics import Report
from nodegen.spec.files import find_specs, read_specs

SCALE = """\
nodes:
  Scale:
    doc: Multiplies by a factor, à la carte.
    types: {T: float}
    inputs:
      input: T[*shape]
    members:
      factor: {type: float, default: 0.001}
    results:
      result: T[*shape]
    compute: input * factor
"""

standard = cache(lambda: load_package("nodegen_ops"))


def build(folder, text, **others):
    """The model of `ops.yaml` and some other files. The standard ops are loaded only once."""
    for name, content in {"ops": text, **others}.items():
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        (folder / f"{name}.yaml").write_bytes(data)
    report, opset = Report(), None
    with report.catching():
        files = read_specs(find_specs([folder]), report)
        opset = OpSetBuilder("pack", files, [standard()], report).build()
    report.raise_errors()
    return opset
