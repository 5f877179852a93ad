"""No public name, parameter or flag disappears. Running this file records what has been added."""

import argparse
import inspect
import re
from importlib import import_module
from pathlib import Path

import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder
from nodegen.builders.load import load_package
from nodegen.cli import make_parser

RECORD = Path(__file__).with_name("public_surface.txt")
API = Path(__file__).parents[1] / "docs" / "api.md"
MODULES = [
    "nodegen.testing",
    "nodegen_ops.onnx",
    "nodegen_runtime",
    "nodegen_runtime.c_backend",
    "nodegen_runtime.editing",
    "nodegen_runtime.loops",
    "nodegen_runtime.onnx",
    "nodegen_runtime.opdef",
    "nodegen_runtime.standard",
    "nodegen_runtime.tooling",
    "nodegen_toolkit.c_backend",
    "nodegen_toolkit.debugging",
    "nodegen_toolkit.onnx",
    "nodegen_toolkit.pictures",
    "nodegen_toolkit.quantization",
    "nodegen_toolkit.targets",
    "nodegen_toolkit.text",
    "nodegen_toolkit.training",
]
CONSTRUCTED = {
    *("Dim", "Body", "TensorType", "Module", "Bindings", "IRFunction", "CBackend", "Transaction"),
    *("GraphPass", "IRPass", "RuleStage", "Statistics"),
    *("Accelerator", "Simulator", "Slots", "Region", "Adam", "AdamW"),
    # By generated code
    *("OpSet", "Family", "Case", "Rule", "Stage", "BackendKernel", "Dialect", "Direct"),
    *("Input", "Result", "Operand", "Member", "DTypeSet"),
    *("Memory", "InstructionSet", "Encoding", "OperandFields", "Format", "BitField", "Timing"),
}


def described(name, thing):
    """A name, and a fact for each parameter: its position if it has one, and any default."""
    yield name
    if inspect.isroutine(thing) or (inspect.isclass(thing) and not issubclass(thing, Exception)):
        parameters = [p for p in inspect.signature(thing).parameters.values() if p.name != "self"]
        for position, each in enumerate(parameters):
            yield f"{name} {each.name}"
            if each.kind is not each.KEYWORD_ONLY:
                yield f"{name} {each.name}@{position}"
            if each.default is not each.empty:
                yield f"{name} {each.name}={each.default!r}".replace(", ", ",")


def documented_members():
    """Each class of the tables in docs/api.md, and the members that its row names."""
    g = new_builder()
    x = g.placeholder("x", "float32", [1])
    g.save("y", g.relu(x))
    program = rt.compile(g.function)
    examples = [g, x, g.function, g.function.module, program, program.ir, rt.IRGen(g.function, {})]
    examples += [nodegen_ops.IRBuilder(program.ir), rt.Profile(rt.Executor())]
    examples += [rt.Statistics(), program.plan, rt.Pass("name")]
    examples += [rt.Dim("n"), rt.Dim("n") + 1, rt.Body(g.function)]
    holders = {name: getattr(rt, name) for name in rt.__all__}
    holders |= {type(each).__name__: each for each in examples}
    holders |= {"Node": g.function.nodes[0], "Instruction": program.ir.body[0]}
    for cls, row in re.findall(r"^\| `(\w+)` \| (.*?)(?:\. .*)? \|$", API.read_text("utf-8"), re.M):
        for member in set(re.findall(r"`(\w+)`", row)) - {"with"}:
            found = getattr(holders[cls], member)
            yield f"{cls}.{member}", found if member not in ("formula", "gradient_node") else None


def surface():
    for module in map(import_module, MODULES):
        for name in module.__all__:
            thing = getattr(module, name)
            is_called = inspect.isroutine(thing) or name in CONSTRUCTED
            yield from described(f"{module.__name__}.{name}", thing if is_called else None)
    # A generated pack also reaches these.
    yield from described("nodegen_ops.onnx.DIALECT", nodegen_ops.onnx.DIALECT)
    for name, function in load_package("nodegen_ops").functions.items():
        yield f"functions:{name}"
        yield f"functions:{name} {function.path}"
    for name, thing in documented_members():
        yield from described(name, thing)
    for table, builder, prefix in (
        (nodegen_ops.OPSET.nodes, nodegen_ops.GraphBuilder, ""),
        (nodegen_ops.OPSET.instructions, nodegen_ops.IRBuilder, "create_"),
    ):
        for cls in table.values():
            if cls.is_canonical and cls.__name__ in nodegen_ops.__all__:
                fields = [name for name, field in vars(cls).items() if hasattr(field, "variadic")]
                yield from (f"{cls.__name__} {name}" for name in fields)
                if method := getattr(builder, prefix + cls.default_name, None):
                    yield from described(f"{builder.__name__}.{method.__name__}", method)
    (commands,) = (a for a in make_parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, parser in commands.choices.items():
        for action in parser._actions:
            yield from (f"nodegen:{name} {flag}" for flag in action.option_strings or [action.dest])


def recorded():
    rows = [line.split(" ") for line in RECORD.read_text("utf-8").splitlines()]
    return {fact for name, *facts in rows for fact in (name, *(f"{name} {f}" for f in facts))}


def test_nothing_public_has_gone():
    today = set(surface())
    assert sorted(recorded() - today - {fact.split(" ")[0] for fact in today}) == []


if __name__ == "__main__":
    rows = {}
    for fact in sorted(recorded() | set(surface())):
        name, *details = fact.split(" ")
        rows.setdefault(name, [name]).extend(details)
    RECORD.write_text("".join(" ".join(row) + "\n" for row in rows.values()), "utf-8")
