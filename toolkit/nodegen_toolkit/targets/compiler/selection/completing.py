"""Gives values to the symbols that a cover's loops leave open, so that all conditions hold."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from itertools import islice, product

from nodegen_toolkit.targets.compiler.analysis.variants import Guard, Variant
from nodegen_toolkit.targets.compiler.formulas.polynomials import (
    ONE,
    ZERO,
    Equation,
    Polynomial,
    Values,
    solve,
)
from nodegen_toolkit.targets.compiler.formulas.scalars import Formula

_MOST_TRIED = 64


def completed(
    variant: Variant,
    values: Values,
    equations: list[Equation],
    used: Collection[int],
    turns: Sequence[int],
) -> Values | None:
    """Solve the last equations, given the `turns` of each loop.

    All guards but the `used` ones must hold in every turn.
    """
    domains = variant.domains
    unsolved = solve(equations, values, domains)
    others = [each for number, each in enumerate(variant.guards) if number not in used]
    # A guard that is just wide enough reads nothing that was never written.
    for is_high, guard in product((False, True), others):
        end = guard.high if is_high else guard.low
        if unsolved is None or end is None or end.symbols <= values.keys():
            continue
        trial, tight = dict(values), (_overshoot(guard, turns) if is_high else end, 0)
        if (found := solve([*unsolved, tight], trial, domains)) is not None:
            values, unsolved = trial, found
    while unsolved:
        name = min(unsolved[0][0].symbols - values.keys(), key=lambda e: (domains[e].high, e))
        for value in (domains[name].default, domains[name].default + domains[name].step):
            trial = values | {name: value}
            if domains[name].has(value) and (found := solve(unsolved, trial, domains)) is not None:
                break
        else:
            return None
        values, unsolved = trial, found
    if unsolved is None:
        return None
    for guard in others:
        ends = [guard.low or ZERO, _overshoot(guard, turns)]
        values = {name: variant.defaults[name] for end in ends for name in end.symbols} | values
        if any(end.value(values) > 0 for end in ends):
            return None
    return _satisfying(variant, variant.checks, values)


def _overshoot(guard: Guard, turns: Sequence[int]) -> Polynomial:
    """How far the last turn lies past the last index that a guard lets through."""
    pairs = [(step, count) for step, count in zip(guard.steps, turns, strict=True) if step]
    return ZERO if guard.high is None else _past(guard.high, *pairs)


@lru_cache(4096)
def _past(high: Polynomial, *loops: tuple[Polynomial, int]) -> Polynomial:
    return sum((step * Polynomial.of(count - 1) for step, count in loops), ONE) - high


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
