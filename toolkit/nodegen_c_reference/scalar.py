"""A term as plain data, which is how the C backend's fused ops carry their formulas."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from nodegen_runtime.formulas.terms import FLOAT32, TRUTH, Term, Terms
from nodegen_runtime.formulas.types import LONG_DOUBLE
from nodegen_runtime.formulas.ufuncs import evaluate_term
from nodegen_runtime.graph.signature import require
from nodegen_runtime.primitives import CONDITIONALS, PRIMITIVES
from nodegen_runtime.tensor import Array, DType, as_dtype, working_dtype


class ScalarProgram:
    """A term, written as steps such as `[["mul", "x0", 0.5], ["cast.int8", "t0"]]`.

    An argument is an input, an earlier step or a number. The suffix is the type of the arguments,
    or what a `cast` converts to, and float32 has none. The last step is the result, and with none
    that is the first input. Only known primitives and numbers are read, and so get into C.
    """

    def __init__(self, steps: Sequence[Sequence[Any]] = ()) -> None:
        self.steps = tuple(tuple(step) for step in steps)
        # As text, a NaN equals itself and the two zeros differ.
        self._text = repr(self.to_data())

    @classmethod
    def of(cls, root: Term) -> Self:
        names: dict[Term, Any] = {}
        steps: list[list[Any]] = []
        for term in root.ordered():
            if term.kind == "input":
                names[term] = f"x{term.detail}"
            elif term.kind == "constant":
                names[term] = _written(term.detail)
            else:
                names[term] = f"t{len(steps)}"
                steps.append(cls._step(term, [names[each] for each in term.arguments]))
        if not steps and names[root] != "x0":
            steps.append([_label("cast", root.dtype), names[root]])
        return cls(steps)

    @classmethod
    def _step(cls, term: Term, arguments: list[Any]) -> list[Any]:
        typed = term if term.kind == "cast" else term.arguments[-1]
        return [_label(term.kind, typed.dtype), *arguments]

    def term(self, terms: Terms, inputs: Sequence[Term]) -> Term:
        """The term on these inputs. Raises GraphError unless the steps suit their types."""
        named = {f"x{number}": each for number, each in enumerate(inputs)}
        for number in range(len(self.steps)):
            named[f"t{number}"] = self._read(terms, named, number)
        return argument(terms, named, f"t{len(self.steps) - 1}" if self.steps else "x0", FLOAT32)

    def _read(self, terms: Terms, named: Mapping[str, Term], number: int) -> Term:
        """The term of one step, given those of the inputs and of the steps before it."""
        label, *given = self.steps[number]
        primitive, dtype = split_label(label)
        dtypes = _argument_dtypes(primitive, dtype, f"step {number}")
        require(len(given) == len(dtypes), f"{len(dtypes)} arguments in step {number}")
        operands = [argument(terms, named, *pair) for pair in zip(given, dtypes, strict=True)]
        if primitive == "cast":
            return terms.cast(operands[0], dtype)
        require([each.dtype for each in operands] == dtypes, f"{dtype} arguments in step {number}")
        return terms.apply(primitive, *operands)

    def term_for(self, dtypes: Sequence[DType]) -> Term:
        """The term on inputs of these types."""
        terms = Terms()
        return self.term(terms, [terms.input(number, each) for number, each in enumerate(dtypes)])

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """The value by NumPy."""
        return evaluate_term(self.term_for([each.dtype for each in inputs]), inputs)

    @classmethod
    def from_data(cls, data: Sequence[Sequence[Any]]) -> Self:
        return cls(data)

    def to_data(self) -> list[list[Any]]:
        return [list(step) for step in self.steps]

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ScalarProgram) and self._text == other._text

    def __hash__(self) -> int:
        return hash(self._text)


def _label(primitive: str, dtype: DType) -> str:
    return primitive if dtype == FLOAT32 else f"{primitive}.{dtype.name}"


def split_label(label: str) -> tuple[str, DType]:
    """The kind and the type that the first item of a step names."""
    kind, _, suffix = label.partition(".")
    return kind, LONG_DOUBLE if suffix == LONG_DOUBLE.name else as_dtype(suffix or FLOAT32)


def _written(constant: Array) -> float:
    """A constant as Python's number, in few digits."""
    value = constant.astype(working_dtype(constant.dtype))[()]
    is_long_integer = value.dtype == LONG_DOUBLE and float(value) != value and not np.isnan(value)
    if value.dtype.kind != "f" or is_long_integer:
        return int(value)
    # Digits are read as a float64 first, and rounding that again can give a neighbour.
    short = float(str(value))
    return short if value.dtype.type(short) == value else float(value)


def _argument_dtypes(primitive: str, dtype: DType, place: str) -> list[DType]:
    if primitive == "cast":
        return [dtype]
    is_known = primitive in PRIMITIVES and dtype.kind in PRIMITIVES[primitive].kinds
    require(
        is_known and working_dtype(dtype) == dtype,
        f"a primitive in {place}, found {primitive!r} of {dtype}",
    )
    if primitive in CONDITIONALS:
        return [TRUTH, dtype, dtype]
    return [dtype] * PRIMITIVES[primitive].arity


def argument(terms: Terms, named: Mapping[str, Term], given: str | float, dtype: DType) -> Term:
    """The term for an argument. A number has the type `dtype`."""
    if not isinstance(given, str):
        return terms.constant(given, dtype)
    require(given in named, f"an input, an earlier step or a number, found {given!r}")
    return named[given]
