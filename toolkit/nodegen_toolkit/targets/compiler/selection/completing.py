"""Gives values to the symbols that a cover's loops leave open, so that all conditions hold."""

from collections.abc import Collection, Sequence
from itertools import islice, product

from nodegen_toolkit.targets.compiler.analysis.variants import Guard, Variant
from nodegen_toolkit.targets.compiler.formulas.polynomials import Equation, Values, solve
from nodegen_toolkit.targets.compiler.formulas.scalars import Formula

_MOST_TRIED = 64


def completed(
    variant: Variant, values: Values, equations: list[Equation], used: Collection[int], rows: int
) -> Values | None:
    """Solve the last equations. All guards but the `used` ones must hold in every turn.

    The table, if there is one, has that many `rows` and starts at its least address.
    """
    domains = variant.domains
    if variant.table is not None:
        equations = [*equations, (variant.table.rows, rows)]
    unsolved = solve(equations, values, domains)
    others = [each for number, each in enumerate(variant.guards) if number not in used]
    # A guard that is just wide enough reads nothing that was never written.
    for is_high, guard in product((False, True), others):
        end = guard.high if is_high else guard.low
        if unsolved is None or end is None or end.symbols <= values.keys():
            continue
        reach = _reach(variant, guard, values) if is_high else 0
        trial = dict(values)
        if (
            reach is not None
            and (found := solve([*unsolved, (end, reach)], trial, domains)) is not None
        ):
            values, unsolved = trial, found
    while unsolved:
        name = min(unsolved[0][0].symbols - values.keys(), key=lambda e: (domains[e].high, e))
        for value in dict.fromkeys([domains[name].default, domains[name].default + 1]):
            trial = values | {name: value}
            if domains[name].has(value) and (found := solve(unsolved, trial, domains)) is not None:
                break
        else:
            return None
        values, unsolved = trial, found
    if unsolved is None:
        return None
    for guard in others:
        for end in filter(None, (guard.low, guard.high, *guard.steps)):
            values = {name: variant.defaults[name] for name in end.symbols} | values
        reach = _reach(variant, guard, values)
        if reach is None or (guard.low and guard.low.value(values) > 0):
            return None
        if guard.high is not None and guard.high.value(values) < reach:
            return None
    return _satisfying(variant, variant.checks, values)


def _reach(variant: Variant, guard: Guard, values: Values) -> int | None:
    """One more than the greatest value of a guard's index, or None if that is still open."""
    reach = 1
    for loop, step in zip(variant.loops, guard.steps, strict=True):
        if not step:
            continue
        own = (loop.extent.symbols | loop.per.symbols) - values.keys()
        if own:
            return None
        turns = loop.extent.value(values) // loop.per.value(values)
        if turns > 1 and not step.symbols <= values.keys():
            return None
        reach += (turns - 1) * step.value(values) if turns > 1 else 0
    return reach


def _satisfying(variant: Variant, checks: Sequence[Formula], values: Values) -> Values | None:
    """Try, for each symbol that only a check has, its default and the check's other values."""
    if not checks:
        return values
    names = [name for name in checks[0].symbols if name not in values]
    hints = [values[name] for name in checks[0].symbols if name in values]
    tried = []
    for domain in (variant.domains[name] for name in names):
        ends = [domain.default + domain.step, domain.high] if domain.step else [1.0]
        tried.append(list(filter(domain.has, dict.fromkeys([domain.default, *hints, *ends]))))
    for more in islice(product(*tried), _MOST_TRIED):
        trial = values | dict(zip(names, more, strict=True))
        if checks[0].value(trial) and (found := _satisfying(variant, checks[1:], trial)):
            return found
    return None
