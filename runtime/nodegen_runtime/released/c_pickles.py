"""The C backend's nodes as the first release pickled them, with their formulas as strings."""

import re
from collections.abc import Sequence
from typing import Any

import nodegen_c_ops
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_runtime.graph.node import Node


class _StringFormulas:
    """Stands in for a node class while a module is unpickled."""

    def __init__(self, cls: type[Node]) -> None:
        self._cls, self.input_fields = cls, cls.input_fields

    def __call__(self, inputs: Sequence[Any], members: dict[str, Any], name: str) -> Node:
        formulas = {
            key: _program(members[key]) for key in members.keys() & {"steps", "weight_steps"}
        }
        return self._cls(inputs, members | formulas, name)


def _program(text: str) -> ScalarProgram:
    """A formula read `t0 = mul(x0, 0.5); t1 = erf(t0)`."""
    steps = []
    for primitive, listed in re.findall(r"(\w+)\((.*?)\)", text):
        arguments = [word if word[0] in "xt" else float(word) for word in listed.split(", ")]
        steps.append([primitive, *arguments])
    return ScalarProgram.from_data(steps)


CAttentionNode = _StringFormulas(nodegen_c_ops.CAttentionNode)
CConvolutionNode = _StringFormulas(nodegen_c_ops.CConvolutionNode)
CLoopNode = _StringFormulas(nodegen_c_ops.CLoopNode)
CMatMulNode = _StringFormulas(nodegen_c_ops.CMatMulNode)
