"""Turns signatures into the patterns that inputs match and the types that results get."""

import ast
from collections.abc import Container, Iterator
from dataclasses import replace

from nodegen.diagnostics import SpecError, unknown
from nodegen.formula.expr import Expr, Form, Sort, between, builtin, const, item_of, operator
from nodegen.formula.parse import split_signature, variables_of
from nodegen.formula.resolve import Resolver, Scope
from nodegen.formula.vocabulary import CONSTANTS
from nodegen.model import Formula, InputDef, NodeDef, ResultDef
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
                bound[name] = Expr(Form.BOUND, name, cases=node.types.get(name, ()))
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


def rank_of(field: InputDef | ResultDef) -> int | None:
    """The rank that a signature fixes, or None."""
    if not field.dtype:
        return None
    items = split_signature(Text(field.signature, field.at))[2]
    return None if any(isinstance(item, ast.Starred) for item in items) else len(items)


def _first_tensor(field: InputDef) -> Expr:
    whole = Expr(Form.FIELD, field.name)
    return item_of(whole, 0) if field.variadic else whole


def _dimension(field: InputDef, axis: int) -> Expr:
    """What an item of an input's signature matches."""
    shape, after = _first_tensor(field).attribute("shape"), len(field.dims) - axis - 1
    stars = [str(dim).startswith("*") for dim in field.dims]
    if stars[axis]:
        return item_of(shape, between(axis, after)) if axis or after else shape
    return item_of(shape, -after - 1 if any(stars[:axis]) else axis)


def from_operands(node: NodeDef) -> dict[str, Expr]:
    """What each name of the signature is, in terms of the inputs' shapes and types."""
    found = {}
    for each in reversed([each for each in node.inputs if not each.optional]):
        found[each.dtype] = _first_tensor(each).attribute("dtype")
        for axis, dim in enumerate(each.dims):
            name = str(dim).lstrip("*")
            found[name] = Expr(Form.LET, name, (_dimension(each, axis),))
    return found


def offset_names(field: InputDef, text: Text, scope: Scope) -> dict[str, Expr]:
    """The new names in dimensions such as `width + 8` or `2 * half`, each worked out from that."""
    _, parsed, items = split_signature(text)
    found: dict[str, Expr] = {}
    for axis, item in enumerate(() if field.optional or field.variadic else items):
        known = replace(scope, names={**scope.names, **found})
        new = variables_of(item) - {*known.names, *known.lets, *CONSTANTS}
        if isinstance(item, ast.BinOp) and len(new) == 1:
            (name,) = new
            if value := _solved(item, name, _dimension(field, axis), Resolver(parsed, known)):
                found[name] = Expr(Form.LET, name, (value,))
    return found


def _solved(side: ast.expr, name: str, value: Expr, resolver: Resolver) -> Expr | None:
    """What a name must be for one side of an equation to have some value."""
    if not isinstance(side, ast.BinOp):
        return value if isinstance(side, ast.Name) else None
    is_left, is_right = (name in variables_of(part) for part in (side.left, side.right))
    inverse = {ast.Add: "-", ast.Sub: "+", ast.Mult: "//"}.get(type(side.op))
    if inverse is None or is_left == is_right:
        return None
    inner, other = (side.left, side.right) if is_left else (side.right, side.left)
    if is_right and isinstance(side.op, ast.Sub):
        return _solved(inner, name, operator("-", resolver.plain(other), value), resolver)
    return _solved(inner, name, operator(inverse, value, resolver.plain(other)), resolver)
