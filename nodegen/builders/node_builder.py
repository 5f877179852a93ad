"""The NodeBuilder: an entry becomes a NodeDef, its interface first and its formulas later."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nodegen.builders import names, signatures
from nodegen.builders.examples import read_examples
from nodegen.builders.members import member_value, shared_keys, text_of
from nodegen.diagnostics import FollowOnError, Report, SpecError, unknown
from nodegen.formula.expr import Expr, Form, Sort, operator
from nodegen.formula.parse import split_signature
from nodegen.formula.resolve import Scope
from nodegen.model import (
    Field,
    Formula,
    InputDef,
    MemberDef,
    Namespace,
    NodeDef,
    OnnxMapping,
    PyRef,
    ResultDef,
)
from nodegen.spec.schema import DTYPES, FLOATS, TYPE_CLASSES
from nodegen.spec.tree import Table, Text


def field_names(fields: Iterable[Field]) -> dict[str, Expr]:
    return {field.name: Expr(Form.FIELD, field.name, sort=field.sort) for field in fields}


def section(entry: Table, key: str) -> Table:
    found: Table = entry.get(key, Table(entry.at))
    return found


def is_function(text: object, scope: Scope) -> bool:
    """Whether a key that takes a formula or a Python function has the function."""
    if not isinstance(text, Text) or not names.is_dotted(text.value):
        return False
    first = text.value.partition(".")[0]
    return first not in scope.names and first not in scope.lets


def per_result(given: Text | Table, results: Sequence[ResultDef], scope: Scope) -> list[Formula]:
    """The formulas of a `lower` or `replace`: one for each result, or one call that gives all."""
    if isinstance(given, Text):
        sort = results[0].sort if len(results) == 1 else Sort.RESULTS
        return [scope.formula(given, sort)]
    known = [result.name for result in results]
    for key, _ in given.entries():
        if key.value not in known:
            raise unknown(key.at, "result", key.value, known)
    if missing := [name for name in known if name not in given]:
        raise SpecError(given.at, f"no formula is given for the result {missing[0]!r}")
    return [scope.formula(given[result.name], result.sort) for result in results]


class NodeBuilder:
    """Builds one node. Once all have an `interface`, `build` can resolve calls among them."""

    def __init__(self, key: Text, entry: Table, package: str, family: str, report: Report) -> None:
        self.entry, self.report = entry, report
        self._claims = names.Claims()
        abandoned = report.abandoned
        self.interface = self._declare(key, package, family)
        if report.abandoned > abandoned:
            raise FollowOnError

    @staticmethod
    def method_of(key: Text, entry: Table) -> Text:
        found: Text = entry.get("method", Text(names.snake_case(key.value), key.at))
        return found

    def _declare(self, key: Text, package: str, family: str) -> NodeDef:
        entry = self.entry
        name = names.class_name(key, "a node")
        method = ""
        if "handwritten" not in entry or "inputs" in entry or "results" in entry:
            hint = "; choose another with `method:`"
            wanted = self.method_of(key, entry)
            method = names.identifier(wanted, "a builder method", names.GRAPH_METHOD_RESERVED, hint)
        types = self._types()
        for let, _ in section(entry, "let").entries():
            self._claims.claim(f"the name {names.identifier(let, 'a `let` name')!r}", let.at)
        inputs, results = [], []
        for field, each in section(entry, "inputs").entries():
            with self.report.catching():
                inputs.append(self._input(field, each, types))
        for field, each in section(entry, "results").entries():
            with self.report.catching():
                results.append(self._result(field, each))
        shared = shared_keys(entry, self.report, self._claims)
        for result in results:
            if result.signature == "caller":
                member = MemberDef(
                    name=f"{result.name}_type", at=result.at, type="type", implicit=True
                )
                self._claims.claim(f"the name {member.name!r}", result.at)
                shared["members"] = (member, *shared["members"])
        shared["side_effects"] |= any(each.overwritten for each in inputs)
        shared["data_parallel"] |= "compute" in entry
        pair = [(each.dtype, each.dims, each.variadic or each.optional) for each in inputs[:2]]
        if entry.get("commutative") and (len(pair) < 2 or pair[0] != pair[1] or pair[0][2]):
            at = entry.key_at["commutative"]
            raise SpecError(at, "a commutative op starts with two inputs of one signature")
        return NodeDef(
            name=name,
            at=key.at,
            package=package,
            family=family,
            method=method,
            types=types,
            inputs=tuple(inputs),
            results=tuple(results),
            broadcast=entry.get("broadcast", shared["data_parallel"] and "kernel" not in entry),
            commutative=entry.get("commutative", False),
            unique=entry.get("unique", False),
            serialize=entry.get("serialize", True),
            surrogate_gradient=entry.get("surrogate_gradient", False),
            has_compute="compute" in entry,
            lets={
                name: " ".join(text.value.split()) for name, text in section(entry, "let").items()
            },
            infer=names.optional_reference(entry.get("infer")),
            verify=names.optional_reference(entry.get("verify")),
            **shared,
        )

    def _types(self) -> dict[str, tuple[str, ...]]:
        types = {}
        for key, words in section(self.entry, "types").entries():
            self._claims.claim(f"the name {names.identifier(key, 'a type', DTYPES)!r}", key.at)
            allowed = {t for word in words for t in TYPE_CLASSES.get(word.value, (word.value,))}
            if not allowed:
                raise SpecError(key.at, f"{key.value} allows no element type")
            types[key.value] = tuple(dtype for dtype in DTYPES if dtype in allowed)
        return types

    def _input(self, key: Text, entry: Table, types: Mapping[str, tuple[str, ...]]) -> InputDef:
        self._claims.claim(f"the name {key.value!r}", key.at)
        text: Text = entry["type"]
        known = {
            name for part in ("members", "let", "inputs") for name in section(self.entry, part)
        }
        dtype, dims = signatures.input_pattern(text, types, known)
        if dtype not in (*types, *DTYPES, "_"):
            error = unknown(text.at, "element type", dtype, [*types, *DTYPES])
            raise SpecError(text.at, f"{error.message} (type variables are declared in `types`)")
        domain = entry.get("domain")
        if domain is not None and not (len(domain) == 2 and domain[0] <= domain[1]):
            raise SpecError(domain.at, "a domain is [low, high]")
        return InputDef(
            name=names.field_name(key, "an input"),
            at=key.at,
            doc=text_of(entry, "doc"),
            variadic=entry.get("variadic", False),
            optional=entry.get("optional", False),
            overwritten=entry.get("overwritten", False),
            signature=" ".join(text.value.split()),
            dtype=dtype,
            dims=dims,
            domain=domain and (domain[0], domain[1]),
        )

    def _result(self, key: Text, entry: Table) -> ResultDef:
        self._claims.claim(f"the name {key.value!r}", key.at)
        text: Text = entry["type"]
        signature = " ".join(text.value.split())
        if (signature == "inferred") != ("infer" in self.entry):
            raise SpecError(text.at, "with `infer`, and only then, each result is `inferred`")
        if entry.get("variadic") and signature != "inferred" and "count" not in entry:
            raise SpecError(key.at, "a variadic result needs a `count`, or `infer`")
        return ResultDef(
            name=names.field_name(key, "a result"),
            at=key.at,
            doc=text_of(entry, "doc"),
            variadic=entry.get("variadic", False) or "count" in entry,
            droppable=entry.get("optional", False),
            signature=signature,
            dtype="" if signature in ("inferred", "caller") else split_signature(text)[0],
        )

    def scope(self, space: Namespace, inherited: Namespace) -> Scope:
        """What the node's formulas can name."""
        node = self.interface
        known = signatures.bound_names(node) | field_names((*node.inputs, *node.members))
        required = [each for each in node.inputs if not each.optional and not each.variadic]
        required.sort(key=lambda each: not set(node.dtypes(each.dtype)) & set(FLOATS))
        dtype = known[required[0].name].attribute("dtype") if required else None
        return Scope(known, space, inherited, section(self.entry, "let"), dtype=dtype)

    def build(self, scope: Scope) -> NodeDef:
        """The whole node, but for its gradient."""
        node, entry, report = self.interface, self.entry, self.report
        self._check_traits()
        plain = scope.plain()
        requires: list[Formula] = []
        for each in node.inputs:
            with report.catching():
                requires += signatures.input_conditions(
                    each, entry["inputs"][each.name]["type"], plain
                )
        for text in entry.get("require", ()):
            with report.catching():
                requires.append(plain.formula(text, Sort.PLAIN))
        results = []
        for result in node.results:
            with report.catching():
                result = replace(result, type=self._result_type(result, plain))
            results.append(result)
        compute = None
        lower: tuple[Formula, ...] | PyRef | None = None
        with report.catching():
            compute = self._compute(scope) if "compute" in entry else None
        with report.catching():
            if is_function(entry.get("lower"), scope):
                lower = names.reference(entry["lower"])
            elif "lower" in entry:
                lower = tuple(per_result(entry["lower"], results, replace(scope, own=node.method)))
        given = {field.name: field for field in (*node.inputs, *node.members)}
        written = [each for each in node.inputs if each.overwritten]
        expected = {field.name: field for field in (*results, *written)}
        return replace(
            node,
            results=tuple(results),
            requires=tuple(requires),
            compute=compute,
            lower=lower,
            examples=read_examples(entry.get("examples", ()), given, expected, node.types, report),
            onnx=tuple(self._onnx(each) for each in entry.get("onnx", ())),
        )

    def _check_traits(self) -> None:
        node, entry = self.interface, self.entry
        if not node.results and not node.side_effects and not node.handwritten:
            raise SpecError(node.at, f"{node.name} has no `results` and no side effects")
        for key in ("in_place", "scratch"):
            if key in entry and "kernel" not in entry:
                raise SpecError(entry.key_at[key], f"on a node, `{key}` goes with `kernel`")
        if "compute" in entry and "kernel" in entry:
            raise SpecError(entry.key_at["kernel"], "give `compute` or `kernel`, not both")

    def _result_type(self, result: ResultDef, scope: Scope) -> Expr | None:
        entry = self.entry["results"][result.name]
        if result.signature == "inferred":
            return None
        if result.signature == "caller":
            type_ = scope.names[f"{result.name}_type"]
        else:
            type_ = signatures.result_type(entry["type"], self.interface, scope)
        if "count" not in entry:
            return type_
        count = scope.formula(entry["count"], Sort.PLAIN).expr
        return operator("*", Expr(Form.LIST, None, (type_,)), count)

    def _compute(self, scope: Scope) -> Formula:
        node, text = self.interface, self.entry["compute"]
        tensors = (*node.inputs, *node.results)
        if len(node.results) != 1 or not node.inputs or node.side_effects:
            raise SpecError(
                text.at, "`compute` is for ops with inputs, one result, no side effects"
            )
        if odd := [each for each in tensors if each.variadic or each.optional]:
            raise SpecError(odd[0].at, "with `compute`, nothing is variadic or optional")
        known = field_names((*node.inputs, *node.members))
        for each in reversed(node.inputs):
            if each.dtype in node.types:
                known[each.dtype] = known[each.name].attribute("dtype")
        inner = replace(scope, names=known, elementwise=True, own=node.method)
        return inner.formula(text, Sort.TENSOR)

    def _onnx(self, entry: Table) -> OnnxMapping:
        members = {member.name: member for member in self.interface.members}
        for key, _ in (
            *section(entry, "attributes").entries(),
            *section(entry, "members").entries(),
        ):
            if key.value not in members:
                raise unknown(key.at, "member", key.value, members)
        return OnnxMapping(
            at=entry.at,
            op=entry["op"].value,
            domain=text_of(entry, "domain"),
            since=entry.get("since"),
            until=entry.get("until"),
            attributes={name: text.value for name, text in section(entry, "attributes").items()},
            members={
                name: member_value(members[name].type, members[name].cases, tree)
                for name, tree in section(entry, "members").items()
            },
        )
