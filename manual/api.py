"""The API reference, as Markdown, from the signatures and docstrings of the source."""

from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

import black
import griffe

from manual.public import BUILDERS, MODULES, PACKAGE_ONNX, RUNTIME, PublicModule

_PACKAGES = ("nodegen", "nodegen_ops", "nodegen_runtime", "nodegen_standard", "nodegen_toolkit")
_SOURCE_FOLDERS = (".", "generated", "runtime", "standard", "toolkit")
_GROUPS = {
    griffe.Kind.CLASS: "Classes",
    griffe.Kind.FUNCTION: "Functions",
    griffe.Kind.ATTRIBUTE: "Constants and type aliases",
}


def api_pages(root: Path) -> dict[str, str]:
    """The text of each page, by its file name."""
    loader = griffe.GriffeLoader(search_paths=[root / folder for folder in _SOURCE_FOLDERS])
    for package in _PACKAGES:
        loader.load(package)
    writer = _Writer(loader.modules_collection)
    pages = {_file_name(module): writer.module_page(module) for module in MODULES}
    pages["builders.md"] = writer.generated_package_page()
    return {name: "\n\n".join(parts) + "\n" for name, parts in pages.items()}


def _file_name(module: PublicModule) -> str:
    return module.name.rpartition(".")[2].removeprefix("nodegen_") + ".md"


class _Writer:
    def __init__(self, source: griffe.ModulesCollection) -> None:
        self._source = source
        self._links: dict[str, str] = {}
        """For what an earlier page has described, a link to that place."""

    def module_page(self, module: PublicModule) -> list[str]:
        parts = [f"# `{module.name}`", _docstring(self._source[module.name])]
        exported = self._exported(module)
        repeated = [
            self._links[each.path] for each in exported.values() if each.path in self._links
        ]
        if repeated:
            parts.append(f"It also has {', '.join(repeated)}.")
        new = {name: each for name, each in exported.items() if each.path not in self._links}
        for kind, title in _GROUPS.items():
            group = {name: each for name, each in new.items() if each.kind is kind}
            if group:
                parts.append(f"## {title}")
            for name, each in group.items():
                parts += _section(name, each, module)
                self._links[each.path] = f"[`{name}`]({_file_name(module)}#{name.lower()})"
        return parts

    def generated_package_page(self) -> list[str]:
        parts = [
            "# A generated package",
            "Every generated package has these names, beside [those of its own ops](index.md).",
            "## The builders",
        ]
        for name in BUILDERS.members:
            parts += _section(name, _resolved(self._source[BUILDERS.name][name]), BUILDERS)
        parts.append("## The module `onnx`")
        for name, each in self._exported(PACKAGE_ONNX).items():
            parts += _section(name, each, PACKAGE_ONNX)
        prepared = _resolved(self._source["nodegen_toolkit.onnx.PreparedModel"])
        parts += _section("PreparedModel", prepared, PACKAGE_ONNX)
        parts.append("## The module `torch`")
        parts.append(
            "It also has [a function for each op](../../guides/pytorch.md) of the package."
        )
        parts += _section("load", _resolved(self._source["nodegen_ops.torch.load"]), BUILDERS)
        return parts

    def _exported(self, module: PublicModule) -> dict[str, griffe.Object]:
        source = self._source[module.name]
        names = set(import_module(module.name).__all__) - set(module.internal.split())
        return {name: _resolved(source[name]) for name in sorted(names, key=str.lower)}


def _resolved(member: griffe.Object | griffe.Alias) -> griffe.Object:
    return member.final_target if isinstance(member, griffe.Alias) else member


def _section(name: str, subject: griffe.Object, module: PublicModule) -> Iterator[str]:
    yield f"### `{name}`"
    if isinstance(subject, griffe.Function):
        yield _signature(name, _parameters(subject), subject.returns)
    elif isinstance(subject, griffe.Class) and name in module.constructed.split():
        yield _signature(name, _constructor_parameters(subject), None)
    yield _docstring(subject)
    if isinstance(subject, griffe.Class):
        yield from _bases(subject)
        yield from _members(name, subject, module.members.get(name, "").split())


def _bases(cls: griffe.Class) -> Iterator[str]:
    """A sentence on the nearest base that the runtime exports."""
    runtime = cls.modules_collection[RUNTIME.name]
    exported = {runtime[name].canonical_path for name in import_module(RUNTIME.name).__all__}
    names = [base.name for base in cls.mro() if base.path in exported]
    if names:
        yield f"It is a subclass of `rt.{names[0]}`."


def _members(class_name: str, cls: griffe.Class, names: list[str]) -> Iterator[str]:
    members = {name: _documented_member(cls, name) for name in names}
    attributes = [each for each in members.values() if isinstance(each, griffe.Attribute)]
    if attributes:
        yield "\n".join(map(_attribute_item, attributes))
    for name, method in members.items():
        if isinstance(method, griffe.Function):
            yield f"#### `{class_name}.{name}`"
            yield _signature(name, _parameters(method), method.returns)
            yield _docstring(method)


def _documented_member(cls: griffe.Class, name: str) -> griffe.Object:
    """A member as the nearest class defines it that also gives it a docstring."""
    for each in [cls, *cls.mro()]:
        if name in each.members:
            member = _resolved(each.members[name])
            # A builder takes some methods from elsewhere, as in `gradients = training.gradients`.
            if isinstance(member, griffe.Attribute) and not member.docstring:
                member = _assigned_function(member) or member
            if member.docstring:
                return member
    raise SystemExit(f"{cls.path}.{name} is public, so it must exist and have a docstring")


def _assigned_function(attribute: griffe.Attribute) -> griffe.Object | None:
    if not isinstance(attribute.value, griffe.ExprAttribute):
        return None
    return _resolved(attribute.modules_collection[attribute.value.canonical_path])


def _attribute_item(attribute: griffe.Attribute) -> str:
    annotation = f" (`{attribute.annotation}`)" if attribute.annotation else ""
    return f"- **`{attribute.name}`**{annotation}: {' '.join(_docstring(attribute).split())}"


def _docstring(subject: griffe.Object) -> str:
    if subject.docstring is None:
        raise SystemExit(f"{subject.path} is public, so it needs a docstring")
    return subject.docstring.value


def _constructor_parameters(cls: griffe.Class) -> list[str]:
    for name in ("__init__", "__new__"):
        if name in cls.all_members:
            constructor = _resolved(cls.all_members[name])
            assert isinstance(constructor, griffe.Function)
            return _parameters(constructor)
    # A named tuple has no constructor in its source, and takes its fields.
    fields = [each for each in cls.attributes.values() if "property" not in each.labels]
    return [_parameter(each.name, each.annotation, each.value) for each in fields]


def _parameters(function: griffe.Function) -> list[str]:
    written: list[str] = []
    is_method = function.parent is not None and function.parent.is_class
    for position, each in enumerate(function.parameters):
        if position == 0 and (each.name == "self" or (is_method and each.name == "cls")):
            continue
        if each.kind is griffe.ParameterKind.var_positional:
            written.append(_parameter(f"*{each.name}", each.annotation, None))
        elif each.kind is griffe.ParameterKind.var_keyword:
            written.append(_parameter(f"**{each.name}", each.annotation, None))
        else:
            has_star = any(text.startswith("*") for text in written)
            if each.kind is griffe.ParameterKind.keyword_only and not has_star:
                written.append("*")
            written.append(_parameter(each.name, each.annotation, each.default))
    return written


def _parameter(name: str, annotation: object, default: object) -> str:
    text = name if annotation is None else f"{name}: {annotation}"
    return text if default is None else f"{text} = {default}"


def _signature(name: str, parameters: list[str], returns: object) -> str:
    arrow = "" if returns is None else f" -> {returns}"
    definition = f"def {name}({', '.join(parameters)}){arrow}: ..."
    # Generated code imports the toolkit's types under a private name, which means nothing here.
    definition = definition.replace("_onnx.", "")
    formatted = black.format_str(definition, mode=black.Mode(line_length=84))
    signature = formatted.removeprefix("def ").removesuffix(": ...\n")
    return f"```py\n{signature}\n```"
