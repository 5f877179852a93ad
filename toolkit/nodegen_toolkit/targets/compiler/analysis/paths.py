"""Follows an instruction's formulas down each side of every choice that its fields make."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from nodegen_runtime.formulas.ranges import holds
from nodegen_runtime.formulas.terms import INDEX, TRUTH, Term, Terms
from nodegen_runtime.primitives import CONDITIONALS
from nodegen_toolkit.targets.bit_fields import BitField
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.indices import conjuncts, inequalities, polynomial_of
from nodegen_toolkit.targets.compiler.formulas.polynomials import Domain, Polynomial
from nodegen_toolkit.targets.compiler.formulas.scalars import formula_of
from nodegen_toolkit.targets.meanings import Input, Meaning, inputs_in, without_checks

_MOST_PATHS = 512
_MOST_TRIED = 256
"""So many values are tried at each end of a domain, for a condition that is no inequality."""
_FAR = 1 << 31
"""A check against a bound beyond this only keeps addresses from wrapping around."""


def domain_of(field: BitField) -> Domain:
    if field.type == "float":
        return Domain(-math.inf, math.inf, 0)
    low, high = (0, len(field.cases) - 1) if field.cases else field.limits
    return Domain(low, min(high, (1 << 63) - field.scale), field.scale)


def symbol_of(given: Input) -> str:
    """The name of a field, or that of a register with its index."""
    return given.name if given.source == "field" else f"{given.name}[{given.cell}]"


def symbols_of(meaning: Meaning) -> dict[Term, str]:
    """The name of each field and register in a meaning's terms."""
    parts = [(*each.loops, each.value, each.target or each.value) for each in meaning.assignments]
    parts += [each[1:] for each in meaning.settings] + [each[:1] for each in meaning.requires]
    inputs = inputs_in(meaning.cycles, meaning.energy, *(term for each in parts for term in each))
    return {t: symbol_of(meaning.inputs[t.detail]) for t in inputs if t.dtype != TRUTH}


class Path(NamedTuple):
    """Some `roots` once all choices by fields are made, and what that asks of the symbols.

    `checks` has the conditions that the `domains` cannot say. `bounds` has those on counters.
    """

    roots: Sequence[Term]
    domains: Mapping[str, Domain]
    checks: Sequence[Term]
    bounds: Sequence[Term] = ()


class Paths:
    """Finds the paths through terms whose inputs are these `symbols`, or say that one is set."""

    def __init__(self, terms: Terms, symbols: Mapping[Term, str]) -> None:
        self._terms, self._symbols = terms, symbols

    def through(self, start: Path) -> Iterator[Path]:
        stack, count = [self.narrowed(start)], 0
        while stack:
            if (path := stack.pop()) is None:
                continue
            if (count := count + 1) > _MOST_PATHS:
                raise Unsupported(f"its fields choose among more than {_MOST_PATHS} formulas")
            picks = [e for check in path.checks for e in check.ordered() if _is_pick(e)]
            tests = [*path.roots, *(each.arguments[0] for each in picks)]
            choice = next((e for root in tests for e in _reached(root) if _is_choice(e)), None)
            if choice is not None:
                stack += [self._chosen(path, choice, holds) for holds in (True, False)]
            elif done := self._without_checks(path):
                yield done

    def _chosen(self, path: Path, choice: Term, holds: bool) -> Path | None:
        changes = {choice: self._terms.constant(holds, TRUTH)}
        checks = [self._plain(each, path.domains, changes) for each in path.checks]
        checks += [*_checks_in(choice), *conjuncts(self._terms, choice, holds)]
        roots = [self._plain(each, path.domains, changes) for each in path.roots]
        return self.narrowed(Path(roots, path.domains, checks))

    def _without_checks(self, path: Path) -> Path | None:
        """Take the checks out of the roots, and make them conditions of the path."""
        found = [without_checks(self._terms, e) for root in path.roots for e in _checks_in(root)]
        parts = list(dict.fromkeys(e for check in found for e in conjuncts(self._terms, check)))
        bounds = [each for each in parts if each.counters and not _is_alignment(each)]
        bounds = [e for e in bounds if all(abs(side.number or 0) < _FAR for side in e.arguments)]
        checks = [each for each in parts if not each.counters or _is_alignment(each)]
        roots = [without_checks(self._terms, each) for each in path.roots]
        done = self.narrowed(Path([*roots, *bounds], path.domains, [*path.checks, *checks]))
        return done and Path(done.roots[: len(roots)], *done[1:3], done.roots[len(roots) :])

    def narrowed(self, path: Path) -> Path | None:
        """Move all that the domains can say of a path's checks there. None if it cannot be."""
        domains, checks = dict(path.domains), list(path.checks)
        while True:
            before, kept = dict(domains), []
            plain = [without_checks(self._terms, self._plain(e, domains, {})) for e in checks]
            for check in dict.fromkeys(e for each in plain for e in conjuncts(self._terms, each)):
                changed = self._narrowed_by(check, domains)
                if check.number is False or (changed and None in changed.values()):
                    return None
                domains |= {name: domain for name, domain in (changed or {}).items() if domain}
                if changed is None and not self._trim(check, domains):
                    return None
                kept += [check] if changed is None and not self._excluded(check, domains) else []
            checks = kept
            if all(each.low != each.high or each == before[n] for n, each in domains.items()):
                return Path([self._plain(e, domains, {}) for e in path.roots], domains, checks)

    def _plain(
        self, root: Term, domains: Mapping[str, Domain], changes: Mapping[Term, Term]
    ) -> Term:
        """A term with constants for symbols that have one value, and no conversions of symbols."""

        def make(term: Term, arguments: list[Term]) -> Term:
            if term in changes:
                return changes[term]
            if term.kind == "input" and term not in self._symbols:
                return self._terms.constant(True, TRUTH)
            if term.kind == "input":
                low, high, _ = domains[self._symbols[term]]
                return self._terms.constant(low, term.dtype) if low == high else term
            if term.kind == "require" and arguments[0].number is True:
                return arguments[1]
            if term.kind == "cast" and term.dtype == INDEX and arguments[0].kind == "cast":
                narrow, (inner,) = arguments[0].dtype, arguments[0].arguments
                is_symbol = inner in self._symbols and inner.dtype == INDEX and narrow.kind in "iu"
                if is_symbol and holds(narrow, domains[self._symbols[inner]][:2]):
                    return inner
            return self._terms.remade(term, arguments)

        return root.rebuilt(make)

    def _narrowed_by(
        self, check: Term, domains: Mapping[str, Domain]
    ) -> dict[str, Domain | None] | None:
        """The domains that say all that a check says, or None if there are none such."""
        if check.kind == "constant":
            return {}
        if check.kind == "eq" and check.arguments[0].dtype.kind == "f":
            left, right = sorted(check.arguments, key=lambda each: each.kind == "constant")
            name = self._symbols.get(left.arguments[0] if left.kind == "cast" else left)
            is_pin = name and not domains[name].step and right.kind == "constant"
            return {name: Domain(right.number, right.number, 0)} if name and is_pin else None
        try:
            if _is_alignment(check):
                address, alignment = check.arguments[0].arguments
                return self._aligned(address, alignment, domains)
            bounds = inequalities(check, self._symbols)
        except Unsupported:
            return None
        if any(len(each.symbols) != 1 for each in bounds):
            return None
        (name,) = bounds[0].symbols
        domain: Domain | None = domains[name]
        for bound in bounds:
            slope, rest = bound.factor_of(name).number, bound.without([name]).value({})
            if slope is None:
                return None
            if domain is not None:
                domain = (
                    domain.within(-(rest // slope))
                    if slope > 0
                    else domain.within(high=rest // -slope)
                )
        return {name: domain}

    def _aligned(
        self, address: Term, alignment: Term, domains: Mapping[str, Domain]
    ) -> dict[str, Domain | None]:
        """Domains in which each part of an address is aligned, whatever the counters are."""
        counters = {each: f"#{place}" for place, each in enumerate(address.counters)}
        parts: Polynomial = polynomial_of(address, {**self._symbols, **counters})
        changed: dict[str, Domain | None] = {}
        for symbols, factor in parts.products:
            step = alignment.number // math.gcd(alignment.number, factor)
            own = [each for each in symbols if each in domains]
            if step > 1 and len(own) != 1:
                raise Unsupported("an address may not be aligned")
            if step > 1:
                changed[own[0]] = domains[own[0]].multiples_of(step)
        return changed

    def _excluded(self, check: Term, domains: Mapping[str, Domain]) -> bool:
        """Whether a check only says that a symbol is not a number which its domain lacks."""
        sides = sorted(check.arguments, key=lambda each: each.kind == "constant")
        if check.kind != "ne" or sides[0] not in self._symbols or sides[1].number is None:
            return False
        return not domains[self._symbols[sides[0]]].has(sides[1].number)

    def _trim(self, check: Term, domains: dict[str, Domain]) -> bool:
        """Drop the values that fail a check from the ends of its only symbol's domain.

        Returns whether any value may be left.
        """
        if check.counters:
            raise Unsupported("an address may not be aligned")
        names, value = formula_of(check, self._symbols)
        if len(names) != 1 or not domains[names[0]].step:
            return True
        low, high, step = domains[names[0]]
        values = range(low, high + 1, step)
        ends = [values[:_MOST_TRIED], values[: -_MOST_TRIED - 1 : -1]]
        first, last = (next((v for v in end if value({names[0]: v})), None) for end in ends)
        ends_found = low if first is None else first, high if last is None else last
        domains[names[0]] = Domain(*ends_found, step)
        return first is not None or low + _MOST_TRIED * step <= high


def _reached(root: Term) -> list[Term]:
    """The terms that a value is made of, without the conditions of its checks."""
    return root.ordered(lambda each: each.arguments[each.kind == "require" :])


def _is_choice(term: Term) -> bool:
    return term.dtype == TRUTH and term.kind != "constant" and not term.has("counter", "load")


def _is_pick(term: Term) -> bool:
    return term.kind in CONDITIONALS and term.dtype != TRUTH


def _checks_in(root: Term) -> list[Term]:
    return [each.arguments[0] for each in root.walk() if each.kind == "require"]


def _is_alignment(check: Term) -> bool:
    """Whether a check says that an integer is a multiple of a number."""
    if check.kind != "eq" or check.arguments[1].number != 0:
        return False
    left = check.arguments[0]
    return left.kind == "remainder" and left.dtype == INDEX and (left.arguments[1].number or 0) > 0
