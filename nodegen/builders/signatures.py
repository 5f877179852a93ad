"""Turns signatures into the patterns that inputs match and the types that results get."""

import ast
from collections.abc import Container, Iterator

from nodegen.diagnostics import SpecError, unknown
from nodegen.formula.expr import Expr, Form, Sort, builtin, const, operator
from nodegen.formula.parse import split_signature
from nodegen.formula.resolve import Resolver, Scope
from nodegen.model import Formula, InputDef, NodeDef
from nodegen.spec.schema import DTYPES
from nodegen.spec.tree import Text


def input_pattern(
    text: Text, variables: Container[str], known: Container[str]
) -> tuple[str, tuple[str | int, ...]]:
    """The element type and dimensions. A formula, or a name in `known`, binds nothing."""
    dtype, parsed, items = split_signature(text)
    dims: list[str | int] = []
    for item in items:
        star, inner = ("*", item.value) if isinstance(item, ast.Starred) else ("", item)
        if star and any(str(dim).startswith("*") for dim in dims):
            raise parsed.error(item, "an input's signature may have only one *name")
        if isinstance(inner, ast.Constant) and type(inner.value) is int and not star:
            dims.append(inner.value)
        elif isinstance(inner, ast.Name) and inner.id not in known:
            if inner.id in variables:
                raise parsed.error(inner, f"{inner.id} is a type variable, not a dimension")
            dims.append(star + inner.id)
        else:
            dims.append(star + "_")
    return dtype, tuple(dims)


def bound_names(node: NodeDef) -> dict[str, Expr]:
    """The names that the inputs always bind."""
    stars: dict[str, bool] = {}
    bound = {}
    for each in node.inputs:
        words = [dim for dim in each.dims if isinstance(dim, str) and dim.lstrip("*") != "_"]
        for word in words:
            name = word.lstrip("*")
            if stars.setdefault(name, word != name) != (word != name):
                raise SpecError(each.at, f"{name} is used both as {name} and as *{name}")
        if not each.optional:
            for name in (*(word.lstrip("*") for word in words), *{each.dtype} & set(node.types)):
                bound[name] = Expr(Form.BOUND, name)
    return bound


def input_conditions(field: InputDef, text: Text, scope: Scope) -> Iterator[Formula]:
    """A condition for each dimension of an input that is a formula."""
    _, parsed, items = split_signature(text)
    value = scope.names[field.name]
    is_after_star = False
    for axis, (item, dim) in enumerate(zip(items, field.dims, strict=True)):
        inner = item.value if isinstance(item, ast.Starred) else item
        behind = axis + 1 - len(items)
        is_wildcard = isinstance(inner, ast.Name) and inner.id == "_"
        if dim in ("_", "*_") and not is_wildcard:
            if field.variadic:
                raise parsed.error(item, "a variadic input's dimensions are names or numbers")
            index: Expr = const(behind - 1 if is_after_star else axis)
            if inner is not item:
                index = Expr(Form.SLICE, "", (const(axis), const(behind or None), const(None)))
            found = Expr(Form.INDEX, "", (value.attribute("shape"), index))
            holds = operator("==", found, Resolver(parsed, scope).plain(inner))
            if field.optional:
                holds = operator("or", operator("is", value, const(None)), holds)
            yield Formula(f"{field.name} to be {field.signature}", holds, text.at)
        is_after_star |= inner is not item


def result_type(text: Text, node: NodeDef, scope: Scope) -> Expr:
    dtype, parsed, items = split_signature(text)
    members = [member.name for member in node.members if member.type == "dtype"]
    if dtype in node.types and dtype not in scope.names:
        raise SpecError(text.at, f"no required input binds the type variable {dtype}")
    if dtype not in (*node.types, *members, *scope.lets, *DTYPES):
        raise unknown(text.at, "element type", dtype, [*node.types, *members, *DTYPES])
    resolver = Resolver(parsed, scope)
    shape = resolver.items(items)
    if shape.sort is not Sort.PLAIN:
        raise SpecError(text.at, "a dimension cannot be a tensor")
    stars = {str(dim)[1:] for each in node.inputs for dim in each.dims if str(dim)[0] == "*"}
    for item, dim in zip(items, shape.args, strict=True):
        if dim.form is Form.BOUND and dim.name in stars:
            raise parsed.error(item, f"{dim.name} is several dimensions; write *{dim.name}")
    return builtin("tensor_type", resolver.name(ast.Name(dtype)), shape)
