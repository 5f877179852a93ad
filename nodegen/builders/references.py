"""Checks the Python that a spec names, by reading its source. Nothing is imported."""

import ast
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

from nodegen.cache import remembered
from nodegen.diagnostics import Report, SpecError, unknown
from nodegen.model import Kind, OpSetDef, PyRef


class Use(NamedTuple):
    """A reference and how generated code calls it. `positional` is None if it does not."""

    ref: PyRef
    what: str
    positional: Sequence[str] | None = None
    keywords: Sequence[str] = ()

    def misfit(self) -> SpecError:
        keywords = ["*", *self.keywords] if self.keywords else []
        call = ", ".join([*(self.positional or ()), *keywords])
        return SpecError(self.ref.at, f"the {self.what} {self.ref.path} must take ({call})")


class Parameters(TypedDict):
    """What a function takes."""

    by_position: list[str]
    by_keyword: list[str]
    required: list[str]
    more_positions: bool
    more_keywords: bool


def uses(opset: OpSetDef) -> Iterator[Use]:
    """Every piece of hand-written Python that an op set depends on."""
    tables = (opset.functions, opset.builder_methods, opset.backends)
    written = [ref for table in tables for ref in table.values() if not ref.is_generated]
    yield from (Use(ref, "function or class") for ref in written)
    yield from (Use(ref, "class") for _, ref in opset.values)
    kinds: list[Kind] = [*opset.nodes, *opset.instrs]
    for kind in kinds:
        classes = [kind.handwritten, *(member.custom for member in kind.members)]
        yield from (Use(ref, "class") for ref in classes if ref)
        yield from (Use(ref, "method") for ref in kind.methods.values())
    for node in opset.nodes:
        inputs, members = [f.name for f in node.inputs], [m.name for m in node.function_members]
        yield from (
            Use(ref, "type rule", inputs, members) for ref in (node.infer, node.verify) if ref
        )
        if isinstance(node.lower, PyRef):
            yield Use(node.lower, "gradient" if node.forward else "lowering", ["g", "node"])
    for instr in opset.instrs:
        if instr.kernel:
            operands = [operand.name for operand in instr.operands]
            members = [member.name for member in instr.function_members]
            yield Use(instr.kernel, "kernel", operands, members)
        hooks = [instr.copies, *(check.hook for check in (*instr.checks, *instr.backend_checks))]
        yield from (Use(ref, "function", ["inst"]) for ref in hooks if ref)
    # How a backend calls its own kernels is for it to say.
    yield from (Use(kernel.function, "kernel") for kernel in opset.kernels)
    for case in opset.cases:
        if case.function:
            yield Use(case.function, "IRGen case", ["irgen", "builder", "node"])
    for entry in opset.aten:
        if isinstance(entry.meaning, PyRef):
            yield Use(entry.meaning, "ATen function", ["g", "result", *entry.parameters])
    for rule in opset.rules:
        if isinstance(rule.replace, PyRef):
            positional = ["g"] if rule.match else ["g", "node"]
            yield Use(rule.replace, "replacement", positional, list(rule.variables))


def check_references(
    opset: OpSetDef, roots: Sequence[Path], report: Report, remember_for: Path | None
) -> None:
    """Report what is missing or has the wrong parameters, in modules below `roots`."""
    wanted = list(uses(opset))
    modules = {use.ref.path.rpartition(".")[0] for use in wanted}
    sources = {module: _source(module, roots) for module in modules}
    definitions = remembered(
        remember_for,
        [__file__],
        [source for source in sources.values() if source is not None],
        lambda new: {source: _definitions(source) for source in new},
    )
    for use in wanted:
        module, _, name = use.ref.path.rpartition(".")
        if (source := sources[module]) is None:
            message = f"cannot find the module {module} of the {use.what} {use.ref.path}"
            report.warnings.append((use.ref.at, message))
        elif name not in (found := definitions[source]):
            if not {"*", "__getattr__"} & found.keys():
                report.add(unknown(use.ref.at, f"{use.what} in {module}:", name, found))
        elif found[name] and not _fits(use, found[name]):
            report.add(use.misfit())


def _source(module: str, roots: Sequence[Path]) -> str | None:
    """A module's bytes, one to a character: Python's parser knows how to decode them."""
    stems = (root.joinpath(*module.split(".")) for root in roots)
    paths = (path for stem in stems for path in (stem / "__init__.py", stem.with_suffix(".py")))
    return next((path.read_text(encoding="latin-1") for path in paths if path.is_file()), None)


def _definitions(source: str) -> dict[str, Parameters | None]:
    """A module's names, each with its parameters where a `def` alone says how it is called."""
    try:
        body = ast.parse(source.encode("latin-1")).body
    except (SyntaxError, ValueError):
        # Importing it will say what is wrong with it, and better.
        return {"*": None}
    found: dict[str, Parameters | None] = {}
    for statement in body:
        if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
            found[statement.name] = _parameters(statement.args)
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] = None
        else:
            for node in ast.walk(statement):
                if isinstance(node, ast.alias):
                    found[node.asname or node.name] = None
                elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                    found[node.name] = None
                elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    found[node.id] = None
    return found


def _parameters(args: ast.arguments) -> Parameters:
    slots = [arg.arg for arg in (*args.posonlyargs, *args.args)]
    required = slots[: len(slots) - len(args.defaults)]
    required += [
        a.arg for a, given in zip(args.kwonlyargs, args.kw_defaults, strict=True) if not given
    ]
    return Parameters(
        by_position=slots,
        by_keyword=[arg.arg for arg in (*args.args, *args.kwonlyargs)],
        required=required,
        more_positions=args.vararg is not None,
        more_keywords=args.kwarg is not None,
    )


def _fits(use: Use, takes: Parameters) -> bool:
    if use.positional is None:
        return True
    filled, keywords = takes["by_position"][: len(use.positional)], set(use.keywords)
    is_shuffled = filled != list(use.positional) and set(filled) == set(use.positional)
    return (
        (len(filled) == len(use.positional) or takes["more_positions"])
        and (keywords.issubset(takes["by_keyword"]) or takes["more_keywords"])
        and keywords.union(filled).issuperset(takes["required"])
        and not keywords.intersection(filled, takes["by_keyword"])
        and not is_shuffled
    )
