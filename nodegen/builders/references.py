"""Checks the Python that a spec names, by reading its source. Nothing is imported."""

import ast
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import NamedTuple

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


def uses(opset: OpSetDef) -> Iterator[Use]:
    """Every piece of hand-written Python that an op set depends on."""
    tables = (opset.functions, opset.builder_methods, opset.backends)
    yield from (Use(ref, "function or class") for table in tables for ref in table.values())
    yield from (Use(ref, "class") for _, ref in opset.values)
    kinds: list[Kind] = [*opset.nodes, *opset.instrs]
    for kind in kinds:
        classes = [kind.handwritten, *(member.custom for member in kind.members)]
        yield from (Use(ref, "class") for ref in classes if ref)
        yield from (Use(ref, "method") for ref in kind.methods.values())
    for node in opset.nodes:
        inputs, members = [f.name for f in node.inputs], [m.name for m in node.members]
        yield from (
            Use(ref, "type rule", inputs, members) for ref in (node.infer, node.verify) if ref
        )
        if isinstance(node.lower, PyRef):
            yield Use(node.lower, "gradient" if node.forward else "lowering", ["g", "node"])
    for instr in opset.instrs:
        if instr.kernel:
            operands, members = [o.name for o in instr.operands], [m.name for m in instr.members]
            yield Use(instr.kernel, "kernel", operands, members)
        hooks = [instr.copies, *(check.hook for check in (*instr.checks, *instr.backend_checks))]
        yield from (Use(ref, "function", ["inst"]) for ref in hooks if ref)
    for case in opset.cases:
        if case.function:
            yield Use(case.function, "IRGen case", ["irgen", "builder", "node"])
    for rule in opset.rules:
        if isinstance(rule.replace, PyRef):
            positional = ["g"] if rule.match else ["g", "node"]
            yield Use(rule.replace, "replacement", positional, list(rule.variables))


def check_references(opset: OpSetDef, roots: Sequence[Path], report: Report) -> None:
    """Report what is missing or has the wrong parameters, in modules below `roots`."""

    @cache
    def definitions(module: str) -> dict[str, ast.AST | None] | None:
        stems = [root.joinpath(*module.split(".")) for root in roots]
        for path in (p for stem in stems for p in (stem / "__init__.py", stem.with_suffix(".py"))):
            if path.is_file():
                return _definitions(path)
        return None

    for use in uses(opset):
        module, _, name = use.ref.path.rpartition(".")
        found = definitions(module)
        if found is None:
            message = f"cannot find the module {module} of the {use.what} {use.ref.path}"
            report.warnings.append(use.ref.at.describe("warning", message))
        elif name not in found and not {"*", "__getattr__"} & found.keys():
            report.add(unknown(use.ref.at, f"{use.what} in {module}:", name, found))
        elif isinstance(function := found.get(name), ast.FunctionDef) and not _fits(use, function):
            report.add(use.misfit())


def _definitions(path: Path) -> dict[str, ast.AST | None]:
    """A module's names, each with its `def` where that alone says how it is called."""
    try:
        body = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError):
        # Importing it will say what is wrong with it, and better.
        return {"*": None}
    found: dict[str, ast.AST | None] = {}
    for statement in body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] = None if statement.decorator_list else statement
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.alias):
                found[node.asname or node.name] = None
            elif isinstance(node, ast.FunctionDef | ast.ClassDef):
                found[node.name] = None
            elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                found[node.id] = None
    return found


def _fits(use: Use, function: ast.FunctionDef) -> bool:
    if use.positional is None:
        return True
    args, count = function.args, len(use.positional)
    slots = [arg.arg for arg in (*args.posonlyargs, *args.args)]
    by_keyword = {*slots[max(count, len(args.posonlyargs)) :], *(a.arg for a in args.kwonlyargs)}
    required = {*slots[count : len(slots) - len(args.defaults)]}
    required |= {
        a.arg for a, default in zip(args.kwonlyargs, args.kw_defaults, strict=True) if not default
    }
    is_shuffled = slots[:count] != list(use.positional) and set(slots[:count]) == set(
        use.positional
    )
    return (
        (len(slots) >= count or args.vararg is not None)
        and (set(use.keywords) <= by_keyword or args.kwarg is not None)
        and required <= set(use.keywords)
        and not set(use.keywords) & set(slots[len(args.posonlyargs) : count])
        and not is_shuffled
    )
