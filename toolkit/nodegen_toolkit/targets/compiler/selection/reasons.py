"""Says why a layer has no route: what no instruction has, or how the nearest one differs."""

from collections.abc import Collection
from functools import cache

from nodegen_runtime.formulas.terms import INDEX, Term
from nodegen_runtime.primitives import REDUCTIONS
from nodegen_toolkit.targets.compiler.analysis.machine import Machine
from nodegen_toolkit.targets.compiler.analysis.variants import TARGET, Variant
from nodegen_toolkit.targets.compiler.formulas.algebra import REDUCE, WRAP
from nodegen_toolkit.targets.compiler.layers.layer import Layer
from nodegen_toolkit.targets.compiler.selection.matching import Matcher, Miss, describe
from nodegen_toolkit.targets.compiler.selection.routes import Place, Router
from nodegen_toolkit.targets.encodings import HOST


def why_no_route(router: Router) -> str:
    layer = router.layer
    return _Reasons(router).of(layer.term, Place(HOST, layer.result.value.dtype))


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
            return f"no instruction has {describe(term)}"
    return None


class _Reasons:
    def __init__(self, router: Router) -> None:
        self._router, self._algebra = router, router.layer.algebra
        self._targets = [each.accesses[TARGET] for each in router.variants if not each.copies]

    def of(self, term: Term, place: Place, reader: str = "") -> str:
        """Why a term cannot be had in a place, where the instruction `reader` needs it."""
        router = self._router
        if term in router.layer.tensors or self._algebra.is_known(term):
            tensor = router.layer.tensors.get(term)
            what = f"a tensor of {tensor.value.dtype}" if tensor else "a constant"
            needs = f"{reader} reads {place.dtype} from {place.memory}, and " if reader else ""
            return f"{needs}no instruction brings {what} there"
        places = [Place(each.memory, each.dtype) for each in self._targets if each.memory != HOST]
        if held := next((e for e in places if e != place and router.ways(term, e)), None):
            converted = "" if held.dtype == place.dtype else f" as {place.dtype}"
            route = f"from {held.memory} to {place.memory}"
            return f"no instruction brings {held.dtype} {route}{converted}"
        nearest = max((self._miss(each, term) for each in router.variants), default=Miss(0, ""))
        return nearest.problem or f"no instruction ends in {describe(term)}"

    def _miss(self, variant: Variant, term: Term) -> Miss:
        """What keeps a variant from giving a term, or from adding to it if that is a total."""
        router, target = self._router, variant.accesses[TARGET]
        if variant.copies:
            return Miss(0, "")
        wanted, carry, misses = [term], None, [Miss(0, "")]
        if target.memory != HOST and (total := router.parts_of(term, target.dtype)):
            carry, reductions, _ = total
            wanted += [
                each for part in reductions for each in router.sums(carry, part, target.dtype)
            ]
        for each in wanted:
            matcher = Matcher(self._algebra, variant, each)
            for match in matcher.matches():
                places = router.places(match, Place(target.memory, target.dtype))
                pairs = [pair for pair in zip(match.operands, places, strict=True) if pair[0]]
                if any(operand and term in operand.walk() for operand, _ in pairs):
                    continue
                # An instruction that matches is nearer than any that does not.
                size = len(each.ordered()) - sum(len(e.ordered()) for e, _ in pairs if e)
                for operand, place in pairs:
                    if operand and operand is not carry and not router.ways(operand, place):
                        misses.append(
                            Miss(len(each.ordered()) + size, self.of(operand, place, variant.name))
                        )
            problem = matcher.miss.problem
            misses.append(
                Miss(matcher.miss.agreed, problem and f"the nearest instruction, {problem}")
            )
        return max(misses, key=lambda miss: miss.agreed)
