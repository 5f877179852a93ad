"""The formulas of the C backend's ops in old pickles, as the plain data that is stored now.

That data is a list of steps, such as `[["mul", "x0", 0.5], ["cast.int8", "t0"]]`.
"""

import re
from typing import Any, TypeAlias

import numpy as np

from nodegen.upgrading.inert import Call, Name

Steps: TypeAlias = list[list[Any]]
FIRST_MODULE = "nodegen_ops.families.c_backend"
"""Where the first release had the C backend's ops."""
_SECOND_MODULE = "nodegen_c_reference.scalar"
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne", "isnan", "isinf")


def is_part(cls: Any) -> bool:
    """Whether a class is one that the second release made its formulas of."""
    return isinstance(cls, Name) and cls.module == _SECOND_MODULE


def data_of(program: Call) -> Steps:
    """The steps of a `ScalarProgram` of the second release."""
    steps = []
    for step in program.state["steps"]:
        primitive, arguments, dtype = step.arguments
        steps.append([f"{primitive}.{_dtype_name(dtype)}", *map(_argument, arguments)])
    return steps


def _argument(argument: Call) -> str | float:
    if argument.function.name != "Number":
        letter = {"Input": "x", "Earlier": "t"}[argument.function.name]
        return f"{letter}{argument.state['index']}"
    digits = argument.state["digits"]
    return int(digits) if digits.lstrip("-").isdecimal() else float(digits)


def _dtype_name(dtype: Call) -> str:
    """NumPy pickles a dtype with a code such as `f4`, or with a class of ml_dtypes."""
    given = dtype.arguments[0]
    return given.name if isinstance(given, Name) else np.dtype(str(given)).name


def upgrade_strings(op: Any, members: dict[str, Any]) -> None:
    """Replace the strings that the first release had for formulas, if `op` is one of its C ops."""
    if not isinstance(op, Name) or op.module != FIRST_MODULE:
        return
    result = _dtype_name(members.pop("dtype")) if "dtype" in members else "float32"
    members["steps"] = _parsed(members["steps"], result)
    if op.name == "CAttentionNode":
        members["weight_steps"] = _parsed(members["weight_steps"], "float32")
        members["result_steps"] = []


def _parsed(text: str, result: str) -> Steps:
    """The steps of a string such as `t0 = mul(x0, 0.5); t1 = erf(t0)`.

    In it every value was a float32, and truth was 0 or 1.
    """
    steps: Steps = []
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
            truths = [step("ne", each, 0) for each in arguments]
            value = step("cast", step(f"{primitive}.bool", *truths))
        elif primitive in _COMPARISONS:
            value = step("cast", step(primitive, *arguments))
        elif primitive == "where":
            value = step(primitive, step("ne", arguments[0], 0), *arguments[1:])
        else:
            value = step(primitive, *arguments)
        names[f"t{index}"] = value
    step(f"cast.{result}", f"t{len(steps) - 1}" if steps else "x0")
    return steps
