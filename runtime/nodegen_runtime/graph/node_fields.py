"""The inputs and results that a node class declares."""

from typing import Any, TypeVar

from nodegen_runtime.fields import Field

T = TypeVar("T")


class Input(Field[T]):
    """Declares an input of a node class, with its signature.

    `dtype` is an element type or a type variable, and `dims` are the dimensions as a spec writes
    them. An `overwritten` input is a placeholder that the op writes to.
    """

    def __init__(
        self,
        dtype: str = "",
        *dims: str | int,
        variadic: bool = False,
        optional: bool = False,
        overwritten: bool = False,
    ) -> None:
        self.dtype, self.dims = dtype, dims
        self.variadic, self.optional, self.overwritten = variadic, optional, overwritten

    def read(self, owner: Any) -> Any:
        """The value that a node has for this input, a tuple if it is variadic, or None."""
        if owner.input_groups is None:
            return owner.inputs[self.index]
        return self.pick(owner.inputs, owner.input_groups)


class Result(Field[T]):
    """Declares a result of a node class, or a list of results if it is `variadic`.

    On a gradient node, `gradient_of` names the input that the result is the gradient of.
    """

    def __init__(
        self, *, variadic: bool = False, optional: bool = False, gradient_of: str = ""
    ) -> None:
        self.variadic, self.optional, self.gradient_of = variadic, optional, gradient_of

    def read(self, owner: Any) -> Any:
        """The value that a node has for this result, a tuple if it is variadic, or None."""
        if owner.result_groups is None:
            return owner.results[self.index]
        return self.pick(owner.results, owner.result_groups)
