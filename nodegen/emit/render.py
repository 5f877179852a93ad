"""Runs the templates over the model. Gives unformatted files, by their path in the package."""

from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
from jinja2.bccache import Bucket

from nodegen.cache import cache_folder
from nodegen.emit import literals
from nodegen.emit.expressions import Printer
from nodegen.emit.families import families_of, rules_of
from nodegen.emit.imports import Imports
from nodegen.emit.instruction_set import device_instructions, module_context, render_documents
from nodegen.emit.matchers import matcher, rule_entry
from nodegen.emit.torch_ops import torch_context
from nodegen.formula.expr import Form
from nodegen.model import OpSetDef, PyRef
from nodegen.spec.files import LISTING, MARK, SETTINGS, SPEC_FOLDER

INTERFACE_VERSION = 4
BREAK = "\0"
"""Templates print this before each piece that is formatted alone: a definition, or a method."""


class _TemplateCache(jinja2.FileSystemBytecodeCache):
    """A damaged file, or one that cannot be written, only costs compiling its template again."""

    def load_bytecode(self, bucket: Bucket) -> None:
        try:
            super().load_bytecode(bucket)
        except Exception:
            # Unpickling what is not a whole pickle can raise nearly anything.
            bucket.reset()

    def dump_bytecode(self, bucket: Bucket) -> None:
        with suppress(OSError):
            super().dump_bytecode(bucket)


@cache
def environment(use_cache: bool = False) -> jinja2.Environment:
    package = Path(__file__).parents[1]
    folder = cache_folder() if use_cache else None
    env = jinja2.Environment(
        # A wheel has the templates inside the package, a checkout beside it.
        loader=jinja2.FileSystemLoader([package / "templates", package.parent / "templates"]),
        bytecode_cache=_TemplateCache(str(folder)) if folder else None,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )
    env.filters.update(repr=repr, tuple=literals.tuple_of, docstring=literals.docstring)
    env.filters.update(dtype_set=literals.dtype_set, suffixed=str.__add__)
    env.tests.update(reference=lambda value: isinstance(value, PyRef))
    env.tests.update(uses_signature=lambda e: any(x.form is Form.BOUND for x in e.walk()))
    env.globals.update(BREAK=BREAK, INTERFACE_VERSION=INTERFACE_VERSION)
    env.globals.update(call=literals.call, matcher=matcher, rule_entry=rule_entry)
    return env


def render_package(opset: OpSetDef, use_cache: bool) -> dict[str, str]:
    env = environment(use_cache)

    def module(template: str, doc: str, imports: Imports | None = None, **context: Any) -> str:
        printers = literals.Literals(imports or Imports(opset.name))
        body = env.get_template(template).render(
            opset=opset,
            imports=printers.imports,
            py=printers,
            printer=partial(Printer, printers, opset.namespace),
            **context,
        )
        block = printers.imports.block(body) if imports else ""
        # Older releases of black keep a second blank line after the imports.
        body = body.lstrip("\n")
        return env.get_template("module.py.j2").render(mark=MARK, doc=doc, imports=block, body=body)

    families, rules = families_of(opset), rules_of(opset)
    files = {"py.typed": f"# {MARK}\n"}
    for name, family in families.items():
        doc = f"The ops of the {name} family."
        imports = Imports(opset.name, name, depth=2)
        files[f"families/{name}.py"] = module("family.py.j2", doc, imports, family=family)
    for name, each in rules.items():
        doc = f"The rewrites of the {name} family."
        files[f"rules/{name}.py"] = module(
            "rules.py.j2", doc, Imports(opset.name, depth=2), rules=each
        )
    for folder in {path.partition("/")[0] for path in files if "/" in path}:
        files[f"{folder}/__init__.py"] = f"# {MARK}\n"
    tables: dict[str, Any] = {"families": families, "rule_families": list(rules)}
    files["builder.py"] = module(
        "builder.py.j2", "The op set and its builders.", Imports(opset.name), **tables
    )
    files["_interface.py"] = module(
        "interface.py.j2", "Checks the runtime before anything uses it."
    )
    files["__init__.py"] = module("package.py.j2", "A generated op set.", **tables)
    doc = "Loads and saves ONNX files that use this op set."
    files["onnx.py"] = module("onnx.py.j2", doc, Imports(opset.name))
    doc = "Loads PyTorch's programs, and has this op set's own ops as functions on its tensors."
    files["torch.py"] = module("torch.py.j2", doc, Imports(opset.name), **torch_context(opset))
    if opset.aten:
        doc = "What operators of PyTorch mean in this op set."
        files["aten.py"] = module("aten.py.j2", doc, Imports(opset.name))
    if device_instructions(opset) or opset.namespace.device:
        doc = "The device's instruction set: its units, its encodings and what they mean."
        files["isa.py"] = module("isa.py.j2", doc, Imports(opset.name), **module_context(opset))
        files.update(render_documents(opset, env))
    for file in opset.files:
        files[f"{SPEC_FOLDER}/{file.path.stem}.yaml"] = f"# {MARK}\n{file.text}"
    if opset.settings:
        lines = [f"# {MARK}", *(f"{name}={value}" for name, value in opset.settings.items())]
        files[f"{SPEC_FOLDER}/{SETTINGS}"] = "".join(f"{line}\n" for line in lines)
    files[LISTING] = "".join(f"{line}\n" for line in (f"# {MARK}", *sorted(files)))
    return dict(sorted(files.items()))
