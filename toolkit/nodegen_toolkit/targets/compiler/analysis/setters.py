"""Finds the instruction that sets each register, and the values that it can set it to."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from nodegen_runtime.formulas.ranges import range_of
from nodegen_runtime.formulas.terms import Term
from nodegen_runtime.tensor import as_dtype
from nodegen_toolkit.targets.compiler.analysis.paths import (
    Path,
    Paths,
    domain_of,
    symbol_of,
    symbols_of,
)
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.indices import polynomial_of
from nodegen_toolkit.targets.compiler.formulas.polynomials import Domain, Values
from nodegen_toolkit.targets.compiler.formulas.scalars import Formula, formula_of
from nodegen_toolkit.targets.encodings import Encoding
from nodegen_toolkit.targets.meanings import Input, Meaning, inputs_in, without_checks
from nodegen_toolkit.targets.tracing import Register

_MOST_CELLS = 256


class Source(NamedTuple):
    """A register gets the value of a `field` times `scale` plus `offset`, or else just `offset`."""

    domain: Domain
    field: str | None
    scale: int = 1
    offset: int = 0


class Setter(NamedTuple):
    """An instruction that only sets registers, with the `fields` that pick which.

    `sources` has each register by its symbol. `checks` are its conditions, on those symbols.
    """

    encoding: Encoding
    fields: Values
    sources: Mapping[str, Source]
    checks: list[Formula]
    cycles: float


def setters_of(
    meanings: Mapping[Encoding, Meaning], registers: Mapping[str, Register]
) -> list[Setter]:
    """Setters that can give each register that they share the same values.

    Those that set more from their fields go first.
    """
    found = [
        setter
        for encoding, meaning in meanings.items()
        if meaning.settings and not meaning.assignments
        for setter in _uses_of(encoding, meaning, registers)
    ]
    found.sort(key=lambda setter: -sum(each.field is not None for each in setter.sources.values()))
    chosen: list[Setter] = []
    domains: dict[str, Domain] = {}
    for setter in found:
        own = {name: each.domain for name, each in setter.sources.items()}
        shared = own.keys() & domains.keys()
        if len(shared) < len(own) and all(own[name] == domains[name] for name in shared):
            chosen.append(setter)
            domains |= own
    return chosen


def _uses_of(
    encoding: Encoding, meaning: Meaning, registers: Mapping[str, Register]
) -> Iterator[Setter]:
    """A setter for each value of the field that indexes an array of registers."""
    if any(each.source != "field" for each in meaning.inputs):
        return
    symbols = symbols_of(meaning)
    domains = {name: domain_of(encoding.format.fields[name]) for name in symbols.values()}
    roots = [term for each in meaning.settings for term in each[1:]]
    start = Path(roots, domains, [condition for condition, _ in meaning.requires])
    picks: list[dict[str, Domain]] = [{}]
    for index in inputs_in(*roots[::2])[:1]:
        low, high, step = domains[symbols[index]]
        values = range(low, high + 1, step)[:_MOST_CELLS]
        picks = [{symbols[index]: Domain(each, each)} for each in values]
    for pick in picks:
        paths = Paths(meaning.terms, symbols).through(start._replace(domains=domains | pick))
        with suppress(Unsupported):
            for path in paths:
                with suppress(Unsupported):
                    yield _setter(encoding, meaning, path, symbols, registers)


def _setter(
    encoding: Encoding,
    meaning: Meaning,
    path: Path,
    symbols: Mapping[Term, str],
    registers: Mapping[str, Register],
) -> Setter:
    sources = {}
    for setting, cell, value in zip(
        meaning.settings, path.roots[::2], path.roots[1::2], strict=True
    ):
        if cell.number is None:
            raise Unsupported("the index of a register has several fields")
        name = symbol_of(Input("register", setting.register, cell.number))
        sources[name] = _source(value, symbols, path.domains, registers[setting.register])
    owners = {each.field: name for name, each in sources.items() if each.field}
    if len(owners) < sum(each.field is not None for each in sources.values()):
        raise Unsupported("one field sets several registers")
    fields = {name: domain.default for name, domain in path.domains.items()}

    def on_registers(check: Formula) -> Formula:
        def value(values: Mapping[str, float]) -> bool:
            own = {f: field_value(sources[owners[f]], values[owners[f]]) for f in names}
            return bool(check.value(fields | own))

        names = [each for each in check.symbols if each in owners]
        return Formula(tuple(owners[each] for each in names), value)

    checks = [on_registers(formula_of(each, symbols)) for each in path.checks]
    if not all(check.symbols or check.value({}) for check in checks):
        raise Unsupported("a condition fails on fields that set no register")
    cycles = formula_of(without_checks(meaning.terms, meaning.cycles), symbols).value(fields)
    return Setter(encoding, fields, sources, checks, cycles)


def field_value(source: Source, value: Any) -> Any:
    """What a setter's field must hold for a register to get a value. It takes arrays too."""
    return (value - source.offset) // source.scale if source.domain.step else value


def _source(
    value: Term, symbols: Mapping[Term, str], domains: Mapping[str, Domain], register: Register
) -> Source:
    dtype = as_dtype(register.dtype)
    if value.kind == "constant":
        return Source(Domain(value.number, value.number, int(dtype.kind in "biu")), None)
    passed = [dtype]
    while value.kind == "cast":
        passed.append(value.dtype)
        value = value.arguments[0]
    if dtype.kind not in "biu":
        is_narrowed = any(each.kind != "f" or each.itemsize < 4 for each in passed)
        if value not in symbols or domains[symbols[value]].step or is_narrowed:
            raise Unsupported("a float register is not set from a float field")
        return Source(domains[symbols[value]], symbols[value])
    polynomial = polynomial_of(value, symbols)
    field = min(polynomial.symbols, default="")
    scale, offset = polynomial.factor_of(field).number, polynomial.without([field]).number
    if not scale or scale < 0 or offset is None:
        raise Unsupported("a register is not set from one field")
    low, high, step = domains[field]
    domain: Domain | None = Domain(low * scale + offset, high * scale + offset, step * scale)
    for each in passed:
        if each.kind not in "biu":
            raise Unsupported("an integer register is set by way of a float")
        domain = domain and domain.within(*range_of(each))
    if domain is None:
        raise Unsupported("a register cannot hold what it is set to")
    return Source(domain, field, scale, offset)
