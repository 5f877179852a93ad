"""Says why a layer has no route: what no instruction has, or how the nearest one differs."""

from collections.abc import Collection, Iterator, Sequence
from functools import cache

from nodegen_runtime.forking import cached_property
from nodegen_runtime.formulas.terms import INDEX, Term
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET, Variant
from nodegen_toolkit.targets.compiler.errors import Unsupported
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE, WRAP
from nodegen_toolkit.targets.compiler.layers.layer import Layer
from nodegen_toolkit.targets.compiler.selection.matching import Matcher, Miss, describe
from nodegen_toolkit.targets.compiler.selection.routes import Place, Router
from nodegen_toolkit.targets.encodings import HOST


class NoRoute(Unsupported):
    """A router has found nothing. Finding out why takes long, so it is left until someone asks."""

    def __init__(self, router: Router) -> None:
        self._router = router

    def __str__(self) -> str:
        return self._problem

    @cached_property
    def _problem(self) -> str:
        layer = self._router.layer
        return _Reasons(self._router).of(layer.term, self._router.place_of(layer.result)).problem


def _operation(term: Term) -> tuple[str, object]:
    kind = REDUCTIONS[term.detail] if term.kind == REDUCE else term.kind
    is_whole = term.arguments[-1].dtype == INDEX
    return "add" if is_whole and kind == "sub" else kind, term.arguments[-1].dtype


@cache
def _operations(machine: Machine) -> set[tuple[str, object]]:
    return {_operation(e) for each in machine.variants for e in each.value.walk() if e.arguments}


def missing_operation(machine: Machine, layer: Layer, ignored: Collection[str] = ()) -> str | None:
    """Say what a layer does that no instruction of the machine has, if there is any such thing."""
    for term in layer.term.ordered():
        is_work = term.arguments and term.kind not in ("cast", WRAP, *ignored)
        if (
            is_work
            and not layer.algebra.is_known(term)
            and _operation(term) not in _operations(machine)
        ):
            usable = "usable " if machine.unusable else ""
            return f"its formula has {describe(term)}, which no {usable}instruction has"
    return None


class _Reasons:
    def __init__(self, router: Router) -> None:
        self._router, self._algebra = router, router.layer.algebra
        self.of = cache(self._of)
        self._unasked = set(router.layer.term.walk())
        self._targets = [each.accesses[TARGET] for each in router.variants if not each.copies]

    def _of(self, term: Term, place: Place, reader: str = "") -> Miss:
        """Why a term cannot be had in a place, where the instruction `reader` needs it."""
        router = self._router
        self._unasked.discard(term)
        if term in router.layer.tensors or self._algebra.is_known(term):
            tensor = router.layer.tensors.get(term)
            what = f"a tensor of {tensor.value.dtype}" if tensor else "a constant"
            needs = f"{reader} reads {place.dtype} from {place.memory}"
            return Miss(1, f"{needs}, and no instruction brings {what} there")
        places = [Place(each.memory, each.dtype) for each in self._targets if each.memory != HOST]
        if held := next((e for e in places if e != place and router.ways(term, e)), None):
            converted = "" if held.dtype == place.dtype else f" as {place.dtype}"
            route = f"from {held.memory} to {place.memory}{converted}"
            return Miss(_operations_in([term]), f"no instruction brings {held.dtype} {route}")
        misses = [Miss(0, f"instructions have {describe(term)} only as a part of more")]
        variants = sorted(router.variants, key=lambda e: e.accesses[TARGET].memory != place.memory)
        misses += [miss for each in variants for miss in self._misses(each, term)]
        self._unasked.add(term)
        return max(misses, key=lambda miss: miss.agreed)

    def _misses(self, variant: Variant, term: Term) -> Iterator[Miss]:
        """What keeps a variant from giving a term, or from adding to it if that is a total."""
        router, target = self._router, variant.accesses[TARGET]
        wanted, carry = [] if variant.copies else [term], None
        if wanted and target.memory != HOST and (total := router.parts_of(term, target.dtype)):
            carry, reductions, _ = total
            wanted += [e for part in reductions for e in router.sums(carry, part, target.dtype)]
        for each in wanted:
            matcher = Matcher(self._algebra, variant, each)
            for match in matcher.matches():
                places = router.places(match, Place(target.memory, target.dtype))
                pairs = [(e, place) for e, place in zip(match.operands, places, strict=True) if e]
                lacking = [e for e in pairs if e[0] is not carry and not router.ways(*e)]
                agreed = _operations_in([each]) - _operations_in([e for e, _ in pairs])
                for operand, place in lacking[:1]:
                    if agreed > 0 and (operand in self._unasked or not operand.arguments):
                        inner = self.of(operand, place, variant.name)
                        yield Miss(agreed + inner.agreed, inner.problem)
            agreed, problem = matcher.miss
            yield Miss(agreed, f"the nearest instruction, {problem}")


def _operations_in(terms: Sequence[Term]) -> int:
    return len({e for term in terms for e in term.walk() if e.arguments and e.kind != WRAP})
