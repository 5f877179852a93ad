"""The C backend's nodes as the first release pickled them.

Their formulas were strings, in which every value was a float32, and truth was 0 or 1.
"""

import re
from collections.abc import Sequence
from typing import Any

import nodegen_c_ops
from nodegen_c_reference.scalar import ScalarProgram
from nodegen_runtime.graph.node import Node
from nodegen_runtime.opsets.formulas import TESTS

_NEWER_INPUTS = ("scale", "zero_point", "pad")


class _StringFormulas:
    """Stands in for a node class while a module is unpickled."""

    def __init__(self, cls: type[Node], **newer_members: Any) -> None:
        self._cls, self._newer_members = cls, newer_members
        self.input_fields = [each for each in cls.input_fields if each.name not in _NEWER_INPUTS]

    def __call__(self, inputs: Sequence[Any], members: dict[str, Any], name: str) -> Node:
        members = members | self._newer_members
        members["steps"] = _program(members["steps"], str(members.pop("dtype", "float32")))
        if "weight_steps" in members:
            members["weight_steps"] = _program(members["weight_steps"], "float32")
        absent = [None] * (len(self._cls.input_fields) - len(inputs))
        return self._cls([*inputs, *absent], members, name)


def _program(text: str, result: str) -> ScalarProgram:
    """The scalar program of a string such as `t0 = mul(x0, 0.5); t1 = erf(t0)`."""
    steps: list[list[Any]] = []
    names: dict[str, str] = {}

    def step(*words: Any) -> str:
        steps.append(list(words))
        return f"t{len(steps) - 1}"

    def as_float(word: str) -> str | float:
        if word[0] == "x":
            return step("cast", word)
        return names[word] if word[0] == "t" else float(word)

    for index, (primitive, listed) in enumerate(re.findall(r"(\w+)\((.*?)\)", text)):
        arguments = [as_float(word) for word in listed.split(", ")]
        if primitive.startswith("logical_"):
            value = step(f"{primitive}.bool", *(step("ne", each, 0) for each in arguments))
        elif primitive == "where":
            value = step(primitive, step("ne", arguments[0], 0), *arguments[1:])
        else:
            value = step(primitive, *arguments)
        names[f"t{index}"] = step("cast", value) if primitive in TESTS else value
    step(f"cast.{result}", f"t{len(steps) - 1}" if steps else "x0")
    return ScalarProgram.from_data(steps)


CAttentionNode = _StringFormulas(nodegen_c_ops.CAttentionNode, result_steps=ScalarProgram())
CConvolutionNode = _StringFormulas(nodegen_c_ops.CConvolutionNode, may_round=False)
CLoopNode = _StringFormulas(nodegen_c_ops.CLoopNode)
CMatMulNode = _StringFormulas(nodegen_c_ops.CMatMulNode, block_size=0)
