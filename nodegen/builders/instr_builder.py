"""The InstrBuilder: instructions from `instrs` entries, from nodes, and for gradients."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

from nodegen.builders import elements, machine, meanings, names
from nodegen.builders.encodings import build_encoding
from nodegen.builders.members import shared_keys
from nodegen.builders.node_builder import allowed_dtypes, field_names, lets_of
from nodegen.diagnostics import Report, SpecError, unknown
from nodegen.formula.expr import Expr, Form, Sort
from nodegen.formula.resolve import Scope
from nodegen.model import Check, Field, InstrDef, Namespace, NodeDef, OperandDef
from nodegen.spec.tree import Table, Text, Tree


class InstrBuilder:
    """Builds the instructions of one op set."""

    def __init__(self, package: str, space: Namespace, report: Report) -> None:
        self.package, self.space, self.report = package, space, report
        self.checks_words = True
        """Known words hold for the params that the specs give, and perhaps for no others."""

    def scope(self, fields: Iterable[Field]) -> Scope:
        return Scope(field_names(fields), self.space, allow_ops=False)

    def from_entry(self, key: Text, entry: Table, family: str) -> InstrDef:
        claims = names.Claims()
        shared = shared_keys(entry, self.report, claims)
        method = entry.optional_text("method") or Text(names.snake_case(key.value), key.at)
        if meanings.has_meaning(entry) and method.value in names.IR_METHOD_RESERVED:
            method = Text(f"{method.value}_", method.at)
        instr = InstrDef(
            name=names.class_name(key, "an instruction"),
            at=key.at,
            package=self.package,
            family=family,
            method="" if shared["handwritten"] else _method(method),
            kernel=names.optional_reference(entry.optional_text("kernel")),
            copies=names.optional_reference(entry.optional_text("copies")),
            no_op=entry.flag("no_op"),
            **shared,
        )
        if meanings.has_meaning(entry):
            return meanings.with_meaning(instr, entry, self.space, checks_words=self.checks_words)
        operands = self._operands(entry.table("operands"), instr, claims)
        instr = replace(instr, operands=tuple(operands))
        if not instr.handwritten and not instr.side_effects and not instr.outputs:
            raise SpecError(key.at, f"{instr.name} has no `out` operand and no side effects")
        scope = replace(self.scope([*operands, *instr.members]), lets=lets_of(entry))
        if "element" in entry:
            instr = replace(instr, element=elements.of_instr(instr, entry, scope))
        own_type = scope.formula(entry.text("type")).expr if "type" in entry else None
        if own_type and own_type.sort is Sort.TENSOR:
            own_type = own_type.attribute("type")
        if entry.flag("transfer"):
            machine.check_transfer(instr, entry)
        if "encoding" in entry:
            encoding = build_encoding(instr, entry.table("encoding"), self.space)
            instr = replace(instr, encoding=encoding)
        is_on_device = "unit" in entry or instr.encoding or any(e.memories[0] for e in operands)
        if self.space.device and is_on_device and not instr.backend:
            instr = replace(instr, backend=self.space.device.name)
        return replace(
            instr,
            timing=machine.timing_of(entry, scope),
            is_transfer=entry.flag("transfer"),
            in_place=_in_place(entry.table("in_place"), operands),
            checks=tuple(self._checks(entry.trees("verify"), operands, scope)),
            backend_checks=tuple(self._checks(entry.trees("backend_verify"), operands, scope)),
            type=own_type,
        )

    def _operands(self, table: Table, instr: InstrDef, claims: names.Claims) -> list[OperandDef]:
        """The size of a scratch operand may depend on the other operands and the members."""
        operands = []
        for name, each in table.table_entries():
            claims.claim(f"the name {name.value!r}", name.at)
            operands.append(_operand(name, each, self.space))
        visible = self.scope([*(o for o in operands if o.kind != "scratch"), *instr.members])
        for index, operand in enumerate(operands):
            if operand.kind == "scratch":
                size = visible.formula(table.table(operand.name).text("bytes"), Sort.PLAIN)
                operands[index] = replace(operand, nbytes=size.expr)
        return operands

    def _checks(
        self, entries: Sequence[Tree], operands: list[OperandDef], scope: Scope
    ) -> Iterator[Check]:
        for entry in entries:
            if not isinstance(entry, Table):
                if len(entries) > 1:
                    raise SpecError(entry.at, "`no_verify` cannot stand beside other checks")
                continue
            for kind in entry:
                with self.report.catching():
                    if kind == "hook":
                        yield Check(kind, hook=names.reference(entry.text(kind)))
                    elif kind == "element_type":
                        for name, _ in entry.table(kind).entries():
                            dtypes = allowed_dtypes(name, entry.table(kind).texts(name.value))
                            yield Check(kind, (_find(name, operands).name,), dtypes=dtypes)
                    elif kind == "type_check":
                        yield Check(kind, formula=scope.formula(entry.text(kind), Sort.PLAIN))
                    else:
                        yield Check(
                            kind, tuple(_find(name, operands).name for name in entry.texts(kind))
                        )

    def _scratch(self, table: Table, visible: Sequence[Field]) -> list[OperandDef]:
        scope, found = self.scope(visible), []
        for key, text in table.text_entries():
            if key.value in scope.names:
                raise SpecError(key.at, f"the name {key.value!r} is taken")
            name, size = names.field_name(key, "an operand"), scope.formula(text, Sort.PLAIN)
            found.append(OperandDef(name=name, at=key.at, kind="scratch", nbytes=size.expr))
        return found

    def from_node(self, node: NodeDef, entry: Table, compute: Expr | None) -> InstrDef:
        """The instruction of a node with a formula or a kernel: results, inputs, then scratch."""
        operands = [
            OperandDef(name=r.name, at=r.at, kind="out", variadic=r.variadic, optional=r.droppable)
            for r in node.results
        ]
        for each in node.inputs:
            kind = "inout" if each.overwritten else "in"
            operand = OperandDef(name=each.name, at=each.at, kind=kind)
            operands.append(replace(operand, variadic=each.variadic, optional=each.optional))
        members = tuple(replace(m, setter=False) for m in node.members if not m.implicit)
        operands += self._scratch(entry.table("scratch"), [*operands, *members])
        in_place = _in_place(entry.table("in_place"), operands)
        if compute is not None:
            in_place = {node.results[0].name: tuple(each.name for each in node.inputs)}
        return InstrDef(
            name=node.name,
            at=node.at,
            package=node.package,
            family=node.family,
            method=_method(Text(node.method, node.at)),
            doc=f"The instruction of {node.name}Node.",
            members=members,
            fused_activation=node.fused_activation,
            generates_activation=node.generates_activation,
            data_parallel=node.data_parallel,
            side_effects=node.side_effects,
            backend=node.backend,
            operands=tuple(operands),
            in_place=in_place,
            kernel=names.optional_reference(entry.optional_text("kernel")),
            compute=compute,
            element=elements.reduced(node.element, self.space),
        )

    def gradient(self, forward: InstrDef, entry: Table, lets: Mapping[str, Text]) -> InstrDef:
        """The instruction that a `gradient` entry declares.

        It reads the `original` operands. For each of `grads` it has an operand `<name>_grad`, which
        it reads if the forward instruction writes that one, and else writes. Its `element` may use
        the forward instruction's `lets`.
        """
        if "kernel" not in entry and "element" not in entry and not forward.backend:
            message = f"the gradient of {forward.name} needs a `kernel` or an `element`"
            raise SpecError(entry.at, message)
        kept = [_find(name, forward.operands) for name in entry.texts("original")]
        twinned = [_find(name, forward.operands) for name in entry.texts("grads")]
        droppable = [_find(name, twinned) for name in entry.texts("optional")]
        if odd := [each for each in (*kept, *twinned) if each.kind in ("scratch", "inout")]:
            message = f"a gradient cannot use the {odd[0].kind} operand {odd[0].name!r}"
            raise SpecError(entry.at, message)
        operands = [
            replace(each, kind="in", optional=each.optional and each.kind == "in") for each in kept
        ]
        for each in twinned:
            optional = each.kind == "in" and (each.optional or each in droppable)
            kind = "out" if each.kind == "in" else "in"
            operands.append(
                replace(
                    each,
                    name=f"{each.name}_grad",
                    kind=kind,
                    optional=optional,
                    gradient_of=each.name,
                )
            )
        claims = names.Claims()
        for field in (*operands, *forward.members):
            claims.claim(f"the name {field.name!r}", field.at)
        if all(each.kind == "in" for each in operands):
            raise SpecError(entry.at, "`grads` must name at least one `in` operand")
        twins = {each.name: [f"{each.name}_grad"] for each in twinned}
        for each in kept:
            twins.setdefault(each.name, []).insert(0, each.name)
        operands += self._scratch(entry.table("scratch"), [*operands, *forward.members])
        instr = replace(
            forward,
            name=f"{forward.name}Grad",
            at=entry.at,
            method=_method(Text(f"{forward.method.removeprefix('create_')}_grad", entry.at)),
            doc=f"The gradient of {forward.name}Inst.",
            operands=tuple(operands),
            in_place={},
            checks=tuple(self._carried(forward, twins, droppable)),
            backend_checks=(),
            data_parallel=False,
            generates_activation=False,
            methods={},
            type=None,
            kernel=names.optional_reference(entry.optional_text("kernel")),
            element=(),
            copies=None,
            no_op=False,
            timing=None,
            encoding=None,
            is_transfer=False,
        )
        if "element" not in entry:
            return instr
        scope = replace(self.scope([*operands, *forward.members]), lets=lets)
        return replace(instr, element=elements.of_instr(instr, entry, scope))

    def _carried(
        self, forward: InstrDef, twins: Mapping[str, list[str]], droppable: list[OperandDef]
    ) -> Iterator[Check]:
        """The forward checks, as far as the gradient has the operands that they name."""
        scope = self.scope(forward.members)
        known = dict(scope.names)
        for each in forward.operands:
            first = twins.get(each.name, [None])[0]
            if first and (first == each.name or each not in droppable):
                known[each.name] = Expr(Form.FIELD, first, sort=each.sort)
        for check in forward.checks:
            operands = tuple(twin for name in check.operands for twin in twins.get(name, ()))
            if len(operands) > 1 or (operands and check.dtypes):
                yield replace(check, operands=operands)
            elif check.formula is not None:
                text = Text(check.formula.text, check.formula.at)
                with suppress(SpecError):
                    yield Check(check.kind, formula=replace(scope, names=known).formula(text))


def _method(text: Text) -> str:
    hint = "; choose another with `method:`"
    if text.value in names.IR_METHOD_RESERVED:
        raise SpecError(text.at, f"the IRBuilder has its own create_{text.value}{hint}")
    return names.identifier(Text(f"create_{text.value}", text.at), "a method")


def _operand(key: Text, entry: Table, space: Namespace) -> OperandDef:
    kind = entry.text("kind").value
    if (kind == "scratch") != ("bytes" in entry):
        raise SpecError(key.at, "a scratch operand, and no other, has its size in `bytes`")
    for option, kinds in (
        ("type", ("out",)),
        ("result", ("inout",)),
        ("variadic", ("in", "out", "inout")),
        ("optional", ("in", "out")),
    ):
        if option in entry and kind not in kinds:
            raise SpecError(entry.key_at[option], f"a {kind} operand cannot have `{option}`")
    return OperandDef(
        name=names.field_name(key, "an operand"),
        at=key.at,
        kind=kind,
        variadic=entry.flag("variadic"),
        optional=entry.flag("optional"),
        memories=machine.memories_of(entry.texts("memory"), space),
    )


def _find(name: Text, operands: Sequence[OperandDef]) -> OperandDef:
    for operand in operands:
        if operand.name == name.value:
            return operand
    raise unknown(name.at, "operand", name.value, [each.name for each in operands])


def _in_place(table: Table, operands: Sequence[OperandDef]) -> dict[str, tuple[str, ...]]:
    for output, _ in table.entries():
        for name, kind in ((output, "out"), *((each, "in") for each in table.texts(output.value))):
            if _find(name, operands).kind != kind:
                raise SpecError(name.at, f"{name.value!r} is not an `{kind}` operand")
    return {output: tuple(each.value for each in table.texts(output)) for output in table}
