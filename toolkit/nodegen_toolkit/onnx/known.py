"""Computes, during an import, the values that decide shapes and members."""

from collections.abc import Mapping

from nodegen_runtime import Function, ModelError, Node, Value, evaluate
from nodegen_runtime.opdef import Array
from nodegen_runtime.tooling import payload


class OpenValueError(ModelError):
    """A value is needed now, but depends on these placeholders."""

    def __init__(self, message: str, names: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.names = names


class KnownValues:
    """Folds on demand. It may read `feeds`, and lists the ones that it did in `specialised`."""

    def __init__(self, function: Function, feeds: Mapping[str, Array]) -> None:
        self.specialised: list[str] = []
        self._function, self._feeds = function, feeds
        self._folded: dict[Value, Value] = {}
        self._varies: dict[Node, bool] = {}

    def current(self, value: Value) -> Value:
        """The constant that has replaced a value, or else the value."""
        return self._folded.get(value, value)

    def is_constant(self, value: Value) -> bool:
        root, varies = self.current(value).node, self._varies
        stack = [root]
        while stack:
            node = stack[-1]
            sources = [each.node for each in node.dependencies]
            if unknown := [source for source in sources if source not in varies]:
                stack += unknown
            else:
                is_own = node.is_unique or node.is_mutable
                varies[stack.pop()] = is_own or any(varies[source] for source in sources)
        return not varies[root]

    def array(self, value: Value, what: str) -> Array:
        if not self.is_constant(value):
            self._specialise(self.current(value), what)
        value = self.current(value)
        array = payload(value)
        if array is None:
            (array,) = evaluate([value])
            self._replace(value, array)
        return array

    def _specialise(self, value: Value, what: str) -> None:
        nodes = self._function.ordered([value.node])
        if any(node.is_unique for node in nodes):
            raise ModelError(f"{what} must be known at import, but may differ from run to run")
        read = [value, *(each for node in nodes for each in node.dependencies)]
        inputs = {each.name: each for each in read if each.node.is_mutable}
        if lacking := tuple(name for name in inputs if name not in self._feeds):
            raise OpenValueError(
                f"{what} must be known at import, but depends on the value of input "
                f"{', '.join(map(repr, lacking))}; `backend` runs such a model",
                lacking,
            )
        for name, placeholder in inputs.items():
            self._replace(placeholder, self._feeds[name].copy())
            self.specialised.append(name)
        self._varies.clear()

    def _replace(self, value: Value, array: Array) -> None:
        self._folded[value] = self._function.module.literal(array)
        value.replace_all_uses_with(self._folded[value])
