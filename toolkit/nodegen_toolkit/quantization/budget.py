"""Finds few nodes to keep in floats, so that the error of the outputs stays within a budget."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Sequence
from math import isnan

import nodegen_runtime as rt
from nodegen_toolkit.quantization.drafts import Draft, weighty_nodes
from nodegen_toolkit.quantization.options import Options, Progress
from nodegen_toolkit.quantization.rebuilding import quantized_function
from nodegen_toolkit.quantization.report import MOST_RUNS, output_errors, outputs_of
from nodegen_toolkit.quantization.samples import Runs, spread_out
from nodegen_toolkit.quantization.scopes import Scope

_TASK = "choosing floats"
_ASIDE = 4
"""One run in so many is set aside, to measure errors on."""


def within_budget(
    draft: Draft, options: Options, kept: set[rt.Node], budget: float, progress: Progress
) -> tuple[list[Scope], dict[rt.Node, str]]:
    """Scopes whose outputs stay within the budget, and the reason for each node that it keeps."""
    assert draft.samples is not None
    fitting, aside = _split(draft.samples)
    expected = outputs_of(draft.main, aside)

    def error_of(scopes: list[Scope]) -> float:
        errors = output_errors(expected, quantized_function(scopes[-1]), aside).values()
        return max(float("inf") if isnan(each) else each for each in errors)

    scopes = draft.fitted(options, kept, fitting)
    if error_of(scopes) <= budget:
        return scopes, {}
    # Levels that make up for no other node's errors suit any choice of floats.
    fits = draft.fitted(options, kept, fitting, corrects=False)[-1].fits

    def scopes_with(floats: Collection[rt.Node]) -> list[Scope]:
        return draft.scopes(options, {*kept, *floats}, fits)

    errors = _fewest(weighty_nodes(scopes), lambda e: error_of(scopes_with(e)), budget, progress)
    choices = draft.fitted(options, {*kept, *errors}, fitting), scopes_with(errors)
    reasons = {
        node: f"it alone makes an error of {error:.2%}, and {budget:.2%} is allowed in all"
        for node, error in errors.items()
    }
    return min(choices, key=error_of), reasons


def _split(runs: Runs) -> tuple[Runs, Runs]:
    """The runs to fit weights to, and others to measure on. Very few runs serve for both."""
    if len(runs) < _ASIDE:
        return runs, runs
    aside = set(spread_out(range(1, len(runs)), min(len(runs) // _ASIDE, MOST_RUNS)))
    return [e for at, e in enumerate(runs) if at not in aside], [runs[at] for at in sorted(aside)]


def _fewest(
    candidates: Sequence[rt.Node],
    measure: Callable[[Collection[rt.Node]], float],
    budget: float,
    progress: Progress,
) -> dict[rt.Node, float]:
    """The candidates to keep in floats, each with the error that it causes by itself.

    The worst are kept until the budget is met. Then each is let go again if the others are enough.
    """
    done, total = 0, len(candidates) + len(candidates).bit_length()

    def measured(kept: Collection[rt.Node]) -> float:
        nonlocal done
        progress(_TASK, done, max(total, done + 1))
        done += 1
        return measure(kept)

    errors = {node: measured({*candidates} - {node}) for node in candidates}
    worst = sorted(candidates, key=lambda node: -errors[node])
    count = bisect_left(range(len(worst)), True, key=lambda n: measured(worst[:n]) <= budget)
    kept, total = worst[:count], done + max(count - 1, 0)
    # Without the last, the budget was missed already.
    for node in kept[-2::-1]:
        fewer = [each for each in kept if each is not node]
        kept = fewer if measured(fewer) <= budget else kept
    progress(_TASK, done, done)
    return {node: errors[node] for node in kept}
