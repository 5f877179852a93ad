"""Reads the syntax of a reduction in an `element` formula, to tell whether it becomes a loop.

One that does not is written out, so that its variables are plain numbers. They can then index
lists of indices, and be given to a spec's functions.
"""

import ast
from collections.abc import Sequence
from typing import TypeAlias

from nodegen.formula.expr import Sort
from nodegen.formula.parse import Parsed
from nodegen.formula.resolve import Scope
from nodegen.formula.vocabulary import BUILTINS

Reduction: TypeAlias = ast.GeneratorExp | ast.ListComp


def targets_of(target: ast.expr) -> list[ast.Name]:
    return [node for node in ast.walk(target) if isinstance(node, ast.Name)]


def variables_in(reduction: Reduction) -> set[str]:
    return {name.id for each in reduction.generators for name in targets_of(each.target)}


def range_arguments(node: ast.expr) -> list[ast.expr] | None:
    match node:
        case ast.Call(func=ast.Name(id="range"), args=args, keywords=[]) if 1 <= len(args) <= 3:
            return args
    return None


def ndindex_argument(node: ast.expr) -> ast.expr | None:
    match node:
        case ast.Call(func=ast.Name(id="ndindex"), args=[extents], keywords=[]):
            return extents
    return None


def body_of(reduction: Reduction, scope: Scope) -> list[ast.expr]:
    """Every part that a reduction works out in each turn, through `let` names too."""
    parts = [reduction.elt, *_conditions(reduction)]
    parts += [each.iter for each in reduction.generators[1:]]
    own = variables_in(reduction)
    lets = [tree for tree in _lets_in(parts, scope) if own & scope.read_by([tree])]
    return [n for tree in (*parts, *lets) for n in ast.walk(tree) if isinstance(n, ast.expr)]


def has_varying_condition(reduction: Reduction, scope: Scope) -> bool:
    return _varies(_conditions(reduction), variables_in(reduction), scope)


def suits_loop(reduction: Reduction, scope: Scope) -> bool:
    """Whether it works out an element over ranges whose lengths are not literals.

    Written out, it would grow with those lengths, and be compiled again for each.
    """
    own, ranges = variables_in(reduction), [range_arguments(c.iter) for c in reduction.generators]
    if not all(ranges) or not scope.read_by(end for ends in ranges for end in ends or ()):
        return False
    for part in body_of(reduction, scope):
        is_function = isinstance(part, ast.Call) and _called(part) in scope.space.functions
        if (is_function or isinstance(part, ast.Subscript)) and own & scope.read_by([part]):
            return False
    return _varies([reduction.elt], own, scope)


def _conditions(reduction: Reduction) -> list[ast.expr]:
    return [test for each in reduction.generators for test in each.ifs]


def _lets_in(trees: Sequence[ast.expr], scope: Scope) -> list[ast.expr]:
    return [Parsed(scope.lets[name]).tree for name in scope.read_by(trees) & scope.lets.keys()]


def _varies(trees: Sequence[ast.expr], own: set[str], scope: Scope) -> bool:
    """Whether some formulas call an op, or read an element or an index that is not in `own`."""
    nodes = [node for tree in (*trees, *_lets_in(trees, scope)) for node in ast.walk(tree)]
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    if any(_called(call) in scope.space.ops and _called(call) not in BUILTINS for call in calls):
        return True
    # None of `x.shape`, `len(i)` and `bias is None` depends on an element or an index.
    fixed = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    fixed |= {arg for call in calls if _called(call) == "len" for arg in call.args}
    comparisons = [node for node in nodes if isinstance(node, ast.Compare)]
    fixed |= {node.left for node in comparisons if isinstance(node.ops[0], ast.Is | ast.IsNot)}
    read = {node.id for node in nodes if isinstance(node, ast.Name) and node not in fixed} - own
    return any(scope.names[name].sort is not Sort.PLAIN for name in read & scope.names.keys())


def _called(call: ast.Call) -> str:
    return getattr(call.func, "id", "")
