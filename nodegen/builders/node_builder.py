"""The NodeBuilder: an entry becomes a NodeDef, its interface first and its formulas later."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from nodegen.builders import domains, elements, names, signatures
from nodegen.builders.examples import read_examples
from nodegen.builders.members import member_value, shared_keys
from nodegen.builders.widening import without_wrapping
from nodegen.diagnostics import FollowOnError, Report, SpecError, unknown
from nodegen.formula.expr import Expr, Form, Sort, const, operator
from nodegen.formula.parse import Parsed, split_signature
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
from nodegen.spec.schema import DTYPES, FLOATS, TYPE_CLASSES, WIDE
from nodegen.spec.tree import Table, Text, Tree

_NUMBER_TYPES = {
    "bool": ("bool",),
    "int": ("int64",),
    "unsigned": ("int64",),
    "float": ("float64",),
}


def field_names(fields: Iterable[Field], node: NodeDef | None = None) -> dict[str, Expr]:
    """How formulas name some fields. With their `node`, its tensors know their element types."""
    return {
        each.name: Expr(
            Form.FIELD, each.name, sort=each.sort, dtypes=_dtypes(each, node), cases=each.words
        )
        for each in fields
    }


def _dtypes(field: Field, node: NodeDef | None) -> tuple[str, ...]:
    if isinstance(field, MemberDef):
        return _NUMBER_TYPES.get(field.type, ())
    dtype = getattr(field, "dtype", "")
    return node.dtypes(dtype) if node and (dtype in node.types or dtype in DTYPES) else ()


def function_in(given: Tree, scope: Scope) -> PyRef | None:
    """The Python function, if a key that takes a formula or a function has that."""
    if not isinstance(given, Text) or not names.is_dotted(given.value):
        return None
    first = given.value.partition(".")[0]
    return None if first in scope.names or first in scope.lets else names.reference(given)


def lets_of(entry: Table) -> dict[str, Text]:
    return {key.value: text for key, text in entry.table("let").text_entries()}


def allowed_dtypes(key: Text, words: Sequence[Text]) -> tuple[str, ...]:
    """The element types that some dtypes and classes of them stand for."""
    allowed = {each for word in words for each in TYPE_CLASSES.get(word.value, (word.value,))}
    if not allowed:
        raise SpecError(key.at, f"{key.value} allows no element type")
    return tuple(dtype for dtype in DTYPES if dtype in allowed)


def has_kernel(entry: Table) -> bool:
    return "kernel" in entry or "kernels" in entry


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
    return [scope.formula(given.text(result.name), result.sort) for result in results]


class NodeBuilder:
    """Builds one node. Once all have an `interface`, `build` can resolve calls among them."""

    def __init__(self, key: Text, entry: Table, package: str, family: str, report: Report) -> None:
        self.entry, self.report = entry, report
        self._claims = names.Claims()
        self._sizes: list[Formula] = []
        """That each name which is bound through an offset is not negative."""
        abandoned = report.abandoned
        self.interface = self._declare(key, package, family)
        if report.abandoned > abandoned:
            raise FollowOnError

    @staticmethod
    def method_of(key: Text, entry: Table) -> Text:
        return entry.optional_text("method") or Text(names.snake_case(key.value), key.at)

    def _declare(self, key: Text, package: str, family: str) -> NodeDef:
        entry = self.entry
        name = names.class_name(key, "a node")
        method = ""
        if "handwritten" not in entry or "inputs" in entry or "results" in entry:
            hint = "; choose another with `method:`"
            wanted = self.method_of(key, entry)
            method = names.identifier(wanted, "a builder method", names.GRAPH_METHOD_RESERVED, hint)
        types = self._types()
        for let, _ in entry.table("let").entries():
            self._claims.claim(f"the name {names.identifier(let, 'a `let` name')!r}", let.at)
        inputs, results = [], []
        for field, each in entry.table("inputs").table_entries():
            with self.report.catching():
                inputs.append(self._input(field, each, types))
        for field, each in entry.table("results").table_entries():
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
        if entry.flag("commutative") and (len(pair) < 2 or pair[0] != pair[1] or pair[0][2]):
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
            broadcast=entry.flag(
                "broadcast",
                shared["data_parallel"] and not has_kernel(entry) and "element" not in entry,
            ),
            commutative=entry.flag("commutative"),
            exact=entry.flag("exact"),
            unique=entry.flag("unique"),
            fold=entry.flag("fold", default=True),
            serialize=entry.flag("serialize", default=True),
            surrogate_gradient=entry.flag("surrogate_gradient"),
            has_compute="compute" in entry,
            lets={
                name.value: " ".join(text.value.split())
                for name, text in entry.table("let").text_entries()
            },
            infer=names.optional_reference(entry.optional_text("infer")),
            verify=names.optional_reference(entry.optional_text("verify")),
            **shared,
        )

    def _types(self) -> dict[str, tuple[str, ...]]:
        types = {}
        declared = self.entry.table("types")
        for key, _ in declared.entries():
            words = declared.texts(key.value)
            self._claims.claim(f"the name {names.identifier(key, 'a type', WIDE)!r}", key.at)
            types[key.value] = allowed_dtypes(key, words)
        return types

    def _input(self, key: Text, entry: Table, types: Mapping[str, tuple[str, ...]]) -> InputDef:
        self._claims.claim(f"the name {key.value!r}", key.at)
        text = entry.text("type")
        known = {name for part in ("members", "let", "inputs") for name in self.entry.table(part)}
        dtype, dims = signatures.input_pattern(text, types, known)
        if dtype not in (*types, *DTYPES, "_"):
            error = unknown(text.at, "element type", dtype, [*types, *DTYPES])
            raise SpecError(text.at, f"{error.message} (type variables are declared in `types`)")
        return InputDef(
            name=names.field_name(key, "an input"),
            at=key.at,
            doc=entry.string("doc"),
            variadic=entry.flag("variadic"),
            optional=entry.flag("optional"),
            overwritten=entry.flag("overwritten"),
            signature=" ".join(text.value.split()),
            dtype=dtype,
            dims=dims,
            domain=domains.fixed_domain(entry),
        )

    def _result(self, key: Text, entry: Table) -> ResultDef:
        self._claims.claim(f"the name {key.value!r}", key.at)
        text = entry.text("type")
        signature = " ".join(text.value.split())
        if (signature == "inferred") != ("infer" in self.entry):
            raise SpecError(text.at, "with `infer`, and only then, each result is `inferred`")
        if entry.flag("variadic") and signature != "inferred" and "count" not in entry:
            raise SpecError(key.at, "a variadic result needs a `count`, or `infer`")
        return ResultDef(
            name=names.field_name(key, "a result"),
            at=key.at,
            doc=entry.string("doc"),
            variadic=entry.flag("variadic") or "count" in entry,
            droppable=entry.flag("optional"),
            signature=signature,
            dtype="" if signature in ("inferred", "caller") else split_signature(text)[0],
        )

    def scope(self, space: Namespace, inherited: Namespace) -> Scope:
        """What the node's formulas can name."""
        node = self.interface
        known = signatures.bound_names(node) | field_names((*node.inputs, *node.members), node)
        required = [each for each in node.inputs if not each.optional and not each.variadic]
        required.sort(key=lambda each: not set(node.dtypes(each.dtype)) & set(FLOATS))
        dtype = known[required[0].name].attribute("dtype") if required else None
        scope = Scope(known, space, inherited, lets_of(self.entry), dtype=dtype)
        for each in node.inputs:
            text = self.entry.table("inputs").table(each.name).text("type")
            for name, size in signatures.offset_names(each, text, scope.plain()).items():
                scope = replace(scope, names={**scope.names, name: size})
                is_size = operator(">=", size, const(0))
                self._sizes.append(Formula(f"{each.name} to be {each.signature}", is_size, text.at))
        return scope

    def build(self, scope: Scope) -> NodeDef:
        """The whole node, but for its gradient."""
        node, entry, report = self.interface, self.entry, self.report
        self._check_traits()
        plain = scope.plain()
        requires = [*self._sizes]
        for each in node.inputs:
            with report.catching():
                requires += signatures.input_conditions(
                    each, entry.table("inputs").table(each.name).text("type"), plain
                )
        for text in entry.texts("require"):
            with report.catching():
                requires.append(plain.formula(text, Sort.PLAIN))
        results = []
        for result in node.results:
            with report.catching():
                result = replace(result, type=self._result_type(result, plain))
            results.append(result)
        compute = None
        element: tuple[Formula, ...] = ()
        lower: tuple[Formula, ...] | PyRef | None = None
        with report.catching():
            compute = self._compute(scope) if "compute" in entry else None
        with report.catching():
            element = elements.of_node(node, entry, scope) if "element" in entry else ()
        with report.catching():
            if "lower" in entry:
                written_as = entry.text_or_table("lower")
                lower = function_in(written_as, scope) or self._lower(written_as, scope)
        given = {field.name: field for field in (*node.inputs, *node.members)}
        written = [each for each in node.inputs if each.overwritten]
        expected = {field.name: field for field in (*results, *written)}
        return replace(
            node,
            results=tuple(results),
            requires=tuple(requires),
            compute=compute,
            element=element,
            moved_inputs=elements.moved_inputs(node, element[0].expr) if element else (),
            lower=lower,
            domains=domains.domain_formulas(entry, plain),
            examples=read_examples(entry.tables("examples"), given, expected, node.types, report),
            onnx=tuple(self._onnx(each) for each in entry.tables("onnx")),
        )

    def _lower(self, given: Text | Table, scope: Scope) -> tuple[Formula, ...]:
        """A result that another one's formula reads is like a `let` name."""
        results = self.interface.results
        texts = {} if isinstance(given, Text) else {k.value: t for k, t in given.text_entries()}
        read = scope.read_by(Parsed(text).tree for text in texts.values()) - scope.names.keys()
        shared = {name: text for name, text in texts.items() if name in read}
        scope = replace(scope, own=self.interface.method, lets={**scope.lets, **shared})
        formulas = per_result(given, results, scope)
        for index, result in enumerate(results):
            if result.name in shared and scope.let(result.name).sort is result.sort:
                formulas[index] = replace(formulas[index], expr=scope.let(result.name))
        return tuple(without_wrapping(each, self.interface) for each in formulas)

    def _check_traits(self) -> None:
        node, entry = self.interface, self.entry
        if not node.results and not node.side_effects and not node.handwritten:
            raise SpecError(node.at, f"{node.name} has no `results` and no side effects")
        for key in ("in_place", "scratch"):
            if key in entry and not has_kernel(entry):
                raise SpecError(entry.key_at[key], f"on a node, `{key}` goes with `kernel`")
        if "compute" in entry and "kernel" in entry:
            raise SpecError(entry.key_at["kernel"], "give `compute` or `kernel`, not both")

    def _result_type(self, result: ResultDef, scope: Scope) -> Expr | None:
        entry = self.entry.table("results").table(result.name)
        if result.signature == "inferred":
            return None
        if result.signature == "caller":
            type_ = scope.names[f"{result.name}_type"]
        else:
            type_ = signatures.result_type(entry.text("type"), self.interface, scope)
        if "count" not in entry:
            return type_
        count = scope.formula(entry.text("count"), Sort.PLAIN).expr
        return operator("*", Expr(Form.LIST, "", (type_,)), count)

    def _compute(self, scope: Scope) -> Formula:
        node, text = self.interface, self.entry.text("compute")
        tensors = (*node.inputs, *node.results)
        if len(node.results) != 1 or not node.inputs or node.side_effects:
            raise SpecError(
                text.at, "`compute` is for ops with inputs, one result, no side effects"
            )
        if odd := [each for each in tensors if each.variadic]:
            raise SpecError(odd[0].at, "with `compute`, nothing is variadic")
        known = field_names((*node.inputs, *node.members), node)
        for each in reversed(node.inputs):
            if each.dtype in node.types and not each.optional:
                known[each.dtype] = known[each.name].attribute("dtype")
        inner = replace(scope, names=known, elementwise=True, own=node.method)
        return inner.formula(text, Sort.TENSOR)

    def _onnx(self, entry: Table) -> OnnxMapping:
        members = {member.name: member for member in self.interface.members}
        for key, _ in (
            *entry.table("attributes").entries(),
            *entry.table("members").entries(),
        ):
            if key.value not in members:
                raise unknown(key.at, "member", key.value, members)
        return OnnxMapping(
            at=entry.at,
            op=entry.text("op").value,
            domain=entry.string("domain"),
            since=entry.integer("since"),
            until=entry.integer("until"),
            attributes={
                key.value: text.value for key, text in entry.table("attributes").text_entries()
            },
            members={
                name: member_value(members[name].type, members[name].cases, tree)
                for name, tree in entry.table("members").items()
            },
        )
