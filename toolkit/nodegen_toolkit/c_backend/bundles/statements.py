"""The C statements of one variant: where its buffers lie, and what it knows of its sizes."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from nodegen_runtime import Buffer, Dim, WeightVar, byte_range, plan_arena
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.c_backend.bundles.bounds import is_bounded, least, most
from nodegen_toolkit.c_backend.bundles.text import size_text
from nodegen_toolkit.c_backend.bundles.variants import Variant
from nodegen_toolkit.c_backend.bundles.weights import WeightsFile
from nodegen_toolkit.c_backend.planners.plans import in_lines


def within_bounds(dim: Dim) -> str:
    """A condition in C."""
    above = f"{size_text(dim)} >= {dim.min}"
    return f"{above} && {size_text(dim)} <= {dim.max}" if is_bounded(dim) else above


class Statements:
    """The body of a C function whose parameters are `run`, `memory`, `tensor` and `sizes`.

    `tensors` names the entries of `tensor`, and `given` the Dims whose sizes it starts with.
    """

    def __init__(
        self, variant: Variant, tensors: Sequence[str], given: Collection[str], weights: WeightsFile
    ) -> None:
        self._places = {name: place for place, name in enumerate(tensors)}
        self._weights, self._known, self._guards = weights, set(given), list(variant.ir.guards)
        # A missing bound gets its own error here, before the arena is found to be too large.
        for inst in variant.ir:
            if inst.is_declaration:
                most(inst.operands[0].nbytes)
        self._arena = plan_arena(variant.ir)
        self.memory_bytes = self._taken = self.arena_bytes = in_lines(self._arena.size)
        self.lines: list[str] = []
        self.refusals: list[str] = []
        """A sentence for each branch that takes none of its sizes."""
        self._depth = 0
        for name, size in variant.fixed.items():
            if name in given:
                self.require(f"sizes[DIM_{name}] == {size}")
        self._check_guards()

    def line(self, text: str) -> None:
        self.lines.append("  " * self._depth + text)

    @contextmanager
    def block(self, heading: str = "") -> Iterator[None]:
        """What is reserved within it is free again after it."""
        self.line(f"{heading} {{".lstrip())
        self._depth, taken = self._depth + 1, self._taken
        yield
        self._depth, self._taken = self._depth - 1, taken
        self.line("}")

    def require(self, condition: str) -> None:
        self.line(f"REQUIRE({condition});")

    def reserve(self, nbytes: int) -> str:
        """The address of some memory behind the arena."""
        start = self._taken
        self._taken += in_lines(nbytes)
        self.memory_bytes = max(self.memory_bytes, self._taken)
        return f"memory + {start}"

    def address(self, buffer: Buffer) -> str:
        root, start, _ = byte_range(buffer)
        if not isinstance(root, WeightVar):
            return f"memory + {size_text(self._arena.offsets[root] + start)}"
        if root.payload is not None:
            return f"run->weights + {size_text(self._weights.constant(root) + start)}"
        assert root.placeholder is not None
        tensor = f"tensor[{self._places[root.placeholder]}]"
        return tensor if same(start, 0) else f"{tensor} + {size_text(start)}"

    def is_known(self, size: int) -> bool:
        return not isinstance(size, Dim) or size.name in self._known

    def settle(self, size: int, value: str) -> None:
        """Have a size be the value of some C. A new Dim takes it, and any other size must agree."""
        if isinstance(size, Dim) and not self.is_known(size):
            self.line(f"{size_text(size)} = {value};")
            self.require(within_bounds(size))
        elif size_text(size) != value:
            self.require(f"{size_text(size)} == {value}")

    def learn(self, dims: Sequence[Dim]) -> None:
        """Call once an instruction has settled the Dims that it finds."""
        self._known.update(dim.name for dim in dims)
        self._check_guards()

    def _check_guards(self) -> None:
        due = [guard for guard in self._guards if guard.size.dims.keys() <= self._known]
        self._guards = [
            guard for guard in self._guards if not guard.size.dims.keys() <= self._known
        ]
        for left, relation, right in (guard.sides for guard in due):
            self.require(f"{size_text(left)} {relation} {size_text(right)}")


def has_elements(buffers: Sequence[Buffer]) -> list[str]:
    """A condition in C for each size that may be zero among some buffers' sizes."""
    sizes = [size for buffer in buffers for size in buffer.shape if least(size) == 0]
    return list(dict.fromkeys(f"{size_text(size)} > 0" for size in sizes))
