"""Turns the loops that keep adding to one thing into sums, and fixes the order of some sums."""

from collections.abc import Sequence

from nodegen_runtime.formulas.terms import TRUTH, Term, Terms


def narrowed(
    terms: Terms, steps: Sequence[Term], needed: frozenset[Term], value: Term, *, is_safe: bool
) -> tuple[tuple[Term, ...], Term]:
    """Fewer steps, with only the `needed` counters, and the sum of a value over the other ones.

    Unless what follows `is_safe`, it runs only where all the steps would have reached it.
    """
    counters = [step for step in steps if step.kind == "counter"]
    kept = [counter for counter in counters if counter in needed]
    # A length that is read from a tensor must stay behind the conditions that guard that.
    if kept == counters or any(counter.has("load") for counter in kept):
        return tuple(steps), value
    is_reached = always = terms.constant(True, TRUTH)
    for step in reversed(steps):
        if step.kind != "counter":
            value = terms.choose(step, value, terms.constant(0, value.dtype))
            is_reached = terms.choose(step, is_reached, terms.constant(False, TRUTH))
        elif step not in needed:
            value = terms.reduction("sum", step, value)
            if is_reached is not always or not step.length:
                is_reached = terms.reduction("max", step, is_reached)
    if is_safe or is_reached is always:
        return tuple(kept), value
    # The conditions come again, for the indices that they prove to be in range.
    conditions = [step for step in steps if step.kind != "counter" and step.counters <= needed]
    return (*kept, is_reached, *conditions), value


def in_order(terms: Terms, root: Term) -> Term:
    """The term with each sum and product of floats marked to go in order.

    Otherwise a sum could differ from itself, and a maximum from each of its elements.
    """
    done: dict[Term, Term] = {}

    def marked(term: Term) -> Term:
        if term.height and term.kind != "counter" and term not in done:
            done[term] = terms.mapped(term, marked)
            if term.kind in ("sum", "prod") and term.dtype.kind == "f":
                done[term] = terms.term(term.kind, term.dtype, *done[term].arguments, detail=True)
        return done.get(term, term)

    return marked(root)
