"""Reads a .pt2 file without running anything that it holds.

PyTorch's own loader unpickles parts of the file, evaluates its sizes as Python, and turns its names
into code. So the graph is checked here before PyTorch sees it, and the weights are read as bytes.
"""

import ast
import json
import re
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import torch
from torch._export.serde import schema, serialize
from torch.export import ExportedProgram
from torch.utils import _pytree

from nodegen_runtime import ModelError
from nodegen_toolkit.torch.symbols import FUNCTIONS

_NAMESPACES = "aten", "prims", "quantized_decomposed"
_OTHER_TARGETS = re.compile(
    r"torch\.ops\.higher_order\.(cond|wrap_with_set_grad_enabled|wrap_with_autocast)"
    r"|torch\.sym_[a-z]+|math\.(trunc|floor|ceil|sqrt)"
    r"|_operator\.(getitem|add|sub|mul|truediv|floordiv|mod|pow|neg|pos|and_|or_|[lg][te]|eq|ne)"
)
_FREE_TEXT = ("as_string", "as_strings", "parameter_name", "buffer_name", "tensor_constant_name")
"""These never become code, but for arguments, which PyTorch quotes."""
_NAME = re.compile(r"\w*", re.ASCII)
_LEAVES = {"Symbol": r"[a-z]+\d+", "Float": r"[-+.\de]+"}
"""The two functions in a size that take a text, and what that may be."""
_FRAME = re.compile(r'File "[^"\n]*", line \d+')


def read_program(path: Path, packs: Collection[str]) -> ExportedProgram:
    """The program may call the operators of these `packs` too. Raises ModelError."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _program_in(archive, (*_NAMESPACES, *packs))
    except OSError as error:
        raise ModelError(f"{path}: {error.strerror or error}") from None
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
    except Exception as error:
        # PyTorch's reader meets a damaged file with any exception.
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
        raise ModelError(f"{path}: not a program of `torch.export.save` ({cause})") from None


def _program_in(archive: zipfile.ZipFile, namespaces: Collection[str]) -> ExportedProgram:
    root = archive.namelist()[0].partition("/")[0]
    given = json.loads(archive.read(f"{root}/models/model.json"))
    graph = given["graph_module"]
    given |= {"guards_code": [], "torch_version": ""}
    graph |= {"module_call_graph": [], "treespec_namedtuple_fields": {}}
    checked = _checked(given, "", namespaces)
    checked["graph_module"]["module_call_graph"] = [
        _flat_call(checked["graph_module"]["signature"])
    ]
    weights, constants = (_tensors(archive, f"{root}/data/{e}") for e in ("weights", "constants"))
    program = serialize._dict_to_dataclass(schema.ExportedProgram, checked)
    return serialize.ExportedProgramDeserializer().deserialize(program, weights, constants, None)


def _flat_call(signature: Any) -> dict[str, Any]:
    """Takes and gives plain tuples, in place of classes that PyTorch would have to look up."""

    def tree(example: object) -> str:
        return _pytree.treespec_dumps(_pytree.tree_structure(example))  # type: ignore[no-any-return]

    inputs = [
        spec["name"] if kind == "constant_input" else next(iter(spec["arg"].values()))
        for each in signature["input_specs"]
        for kind, spec in each.items()
        if kind in ("user_input", "constant_input")
    ]
    names = [e if isinstance(e, str) else e.get("name") or e["as_name"] for e in inputs]
    outputs = tuple(0 for each in signature["output_specs"] if "user_output" in each)
    trees = {"in_spec": tree((tuple(names), {})), "out_spec": tree(outputs)}
    return {
        "fqn": "",
        "signature": {"inputs": [], "outputs": [], "forward_arg_names": names, **trees},
    }


def _checked(given: Any, key: str, namespaces: Collection[str]) -> Any:
    """A part of the JSON under some `key`, without its notes. Each other text must be harmless."""
    if key == "metadata":
        return {"stack_trace": "\n".join(_FRAME.findall(given.get("stack_trace", "")))}
    if isinstance(given, dict):
        return {_checked(k, "", ()): _checked(each, k, namespaces) for k, each in given.items()}
    if isinstance(given, list):
        return [_checked(each, key, namespaces) for each in given]
    if not isinstance(given, str) or key in _FREE_TEXT:
        return given
    if key in ("target", "as_operator"):
        if not _is_operator(given, namespaces):
            hint = "if it belongs to a pack, name that pack"
            raise ModelError(f"it calls {given[:200]!r}, which is not supported; {hint}")
    elif key == "expr_str":
        if not _is_size(ast.parse(given, mode="eval").body):
            raise ModelError(f"the size {given[:200]!r} is not supported")
    elif not _NAME.fullmatch(given):
        raise ModelError(f"{given[:200]!r} is no plain name")
    return given


def _is_operator(target: str, namespaces: Collection[str]) -> bool:
    found = re.fullmatch(r"torch\.ops\.(\w+)\.(\w+)\.(\w+)", target, re.ASCII)
    if found is None:
        return bool(_OTHER_TARGETS.fullmatch(target))
    # The dispatcher does not have TorchScript's own operators, some of which write files.
    name = f"{found[1]}::{found[2]}.{found[3]}".removesuffix(".default")
    return found[1] in namespaces and bool(torch._C._dispatch_has_kernel(name))


def _is_size(tree: ast.expr) -> bool:
    match tree:
        case ast.Constant(value=int()) | ast.Name(id="true" | "false"):
            return True
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _is_size(operand)
        case ast.Call(func=ast.Name(id=name), args=[ast.Constant(value=str(text))]) if (
            name in _LEAVES
        ):
            return bool(re.fullmatch(_LEAVES[name], text)) and all(
                _is_size(e.value) for e in tree.keywords
            )
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
            return name in (*FUNCTIONS, "Integer", "Rational") and all(map(_is_size, arguments))
    return False


def _tensors(archive: zipfile.ZipFile, folder: str) -> dict[str, torch.Tensor]:
    listing = archive.read(f"{folder}/model_{folder.rpartition('/')[2]}_config.json")
    tensors, files = {}, dict[str, bytearray]()
    for name, entry in json.loads(listing)["config"].items():
        if entry["use_pickle"]:
            raise ModelError(f"{name!r} is a pickle, which would run code as it is read")
        if (file := entry["path_name"]) not in files:
            files[file] = bytearray(archive.read(f"{folder}/{file}"))
        facts = entry["tensor_meta"]
        dtype = serialize.deserialize_scalar_type(facts["dtype"])
        sizes, strides = ([each["as_int"] for each in facts[key]] for key in ("sizes", "strides"))
        flat = (
            torch.frombuffer(files[file], dtype=dtype)
            if files[file]
            else torch.empty(0, dtype=dtype)
        )
        tensor = flat.as_strided(sizes, strides, facts["storage_offset"]["as_int"])
        is_trained = facts["requires_grad"]
        tensors[name] = torch.nn.Parameter(tensor, is_trained) if entry["is_param"] else tensor
    return tensors
