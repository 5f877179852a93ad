"""No public name, parameter or flag disappears. Running this file records what has been added."""

import inspect
from importlib import import_module
from pathlib import Path

import nodegen_ops
import nodegen_runtime as rt
from helpers import new_builder
from manual.commands import command_parsers
from manual.public import BUILDERS, FORWARDERS, MODULES, PACKAGE_ONNX, RUNTIME
from nodegen.builders.load import load_package

RECORD = Path(__file__).with_name("public_surface.txt")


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


def instances():
    """An instance of some classes, whose attributes cannot be seen on the class."""
    g = new_builder()
    x = g.placeholder("x", "float32", [1])
    g.save("y", g.relu(x))
    program = rt.compile(g.function)
    examples = [g, x, g.function, g.function.module, program, program.ir, rt.IRGen(g.function, {})]
    examples += [nodegen_ops.IRBuilder(program.ir), rt.Profile(rt.Executor())]
    examples += [rt.Statistics(), program.plan, rt.Pass("name")]
    examples += [rt.Dim("n"), rt.Dim("n") + 1, rt.Body(g.function)]
    by_class = {type(each): each for each in examples}
    return by_class | {rt.Node: g.function.nodes[0], rt.Instruction: program.ir.body[0]}


def public_members():
    """Each public member. Writing the API reference checks that every one is in the source."""
    holders = instances()
    for module in [BUILDERS, PACKAGE_ONNX, *MODULES]:
        prefix = "" if module in (BUILDERS, RUNTIME) else f"{module.name}."
        for class_name, members in module.members.items():
            cls = getattr(import_module(module.name), class_name)
            for member in members.split():
                assert cls not in holders or hasattr(holders[cls], member)
                found = getattr(cls, member, None)
                is_method = inspect.isfunction(found) or inspect.ismethod(found)
                yield f"{prefix}{class_name}.{member}", found if is_method else None


def surface():
    for public in [PACKAGE_ONNX, *MODULES, *FORWARDERS]:
        module = import_module(public.name)
        for name in module.__all__:
            thing = getattr(module, name)
            is_called = inspect.isroutine(thing) or name in public.constructed.split()
            yield from described(f"{public.name}.{name}", thing if is_called else None)
    # A generated pack also reaches these.
    yield from described("nodegen_ops.onnx.DIALECT", nodegen_ops.onnx.DIALECT)
    for name, function in load_package("nodegen_ops").functions.items():
        yield f"functions:{name}"
        yield f"functions:{name} {function.path}"
    for name, thing in public_members():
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
    for name, parser in command_parsers().items():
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
