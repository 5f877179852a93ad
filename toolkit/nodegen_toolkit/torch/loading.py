"""Loads an exported program: its inputs, its weights, its state and its outputs."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TypeAlias

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx import Node

import nodegen_runtime as rt
from nodegen_ops import GraphBuilder
from nodegen_runtime import editing
from nodegen_runtime.errors import choices
from nodegen_runtime.names import Names
from nodegen_runtime.sizes.guards import Building
from nodegen_runtime.tensor import Array
from nodegen_toolkit.torch.archives import read_program
from nodegen_toolkit.torch.decomposing import may_write
from nodegen_toolkit.torch.importer import Context, Importer
from nodegen_toolkit.torch.inputs import Shapes as Shapes
from nodegen_toolkit.torch.inputs import input_sizes
from nodegen_toolkit.torch.tensors import to_array

Source: TypeAlias = ExportedProgram | str | os.PathLike[str]
"""What `torch.export.export` returns, or the path of a .pt2 file."""
Packs: TypeAlias = Iterable[ModuleType]
"""Generated packages, already imported, whose ops and `aten` entries a program may use."""
Trainable: TypeAlias = bool | str | Iterable[str]
"""The parameters to train: their names or `fnmatch` patterns, or True for all."""
_WEIGHTS = InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR
_PLACE = re.compile(r'File "([^"\n]*)", line (\d+)')
_MOST_PLACES = 3


def load(
    opset: rt.OpSet,
    source: Source,
    shapes: Shapes | None,
    packs: Packs,
    *,
    trainable: Trainable = False,
    bindings: rt.Bindings | None = None,
) -> rt.Module:
    """Read a program with the ops of `opset`.

    This does the work of a generated package's `torch.load`, which describes the other arguments.
    """
    opsets = opsets_of(opset, packs)
    program = _functional(as_program(source, opsets))
    g = GraphBuilder(rt.Module().create_function("main"))
    for each in opsets:
        g.function.attach(each)
    with Building() as recording:
        sizes = input_sizes(program, shapes or {})
        importer = Importer(g, Context(opsets), sizes)
        state = _add_inputs(importer, program, _trained(program, trainable))
        if state and not isinstance(bindings, rt.Bindings):
            name = next(iter(state))
            raise rt.ModelError(
                f"{name!r} is trained or changed, so give `bindings`, an rt.Bindings for its value"
            )
        if problems := importer.try_all(program.graph):
            raise rt.ModelError(_listed(problems))
        _add_outputs(importer, program)
    g.function.guards.update(recording.guards)
    editing.erase_dead(g.function)
    for constant in [*g.function.module.constants.values()]:
        if not constant.result.uses:
            g.function.module.erase_constant(constant)
    if bindings is not None:
        bindings.update(state)
    return g.function.module


def opsets_of(opset: rt.OpSet, packs: Packs) -> list[rt.OpSet]:
    """An op set and those of some packs, each after all that it extends."""
    found = list(opset.lineage)
    for pack in packs if isinstance(packs, Iterable) else [packs]:
        if not isinstance(getattr(pack, "OPSET", None), rt.OpSet):
            raise rt.ModelError(f"packs: expected an imported, generated package, found {pack!r}")
        found += pack.OPSET.lineage
    return list(dict.fromkeys(found))


def as_program(source: Source, opsets: Sequence[rt.OpSet] = ()) -> ExportedProgram:
    if isinstance(source, ExportedProgram):
        return source
    if not isinstance(source, str | os.PathLike):
        hint = "; pass it through `torch.export.export`" * isinstance(source, torch.nn.Module)
        found = type(source).__name__
        raise rt.ModelError(f"expected an ExportedProgram or a path, found {found}{hint}")
    # A file may call the operators of these modules, which exist once those are imported.
    for name in ["torch.ao.quantization.fx._decomposed", *(f"{e.name}.torch" for e in opsets)]:
        import_module(name)
    return read_program(Path(source), [each.name for each in opsets])


def _functional(program: ExportedProgram) -> ExportedProgram:
    """The program without changes in place, or blocks such as `torch.no_grad()`."""
    graphs = [each.graph for each in program.graph_module.modules() if hasattr(each, "graph")]
    for node in (node for graph in graphs for node in graph.nodes):
        is_block = getattr(node.target, "__name__", "").startswith("wrap_with")
        if is_block or may_write(node):
            return program.run_decompositions({})
    return program


def _trained(program: ExportedProgram, trainable: Trainable) -> set[str]:
    """The names of the parameters to train. A pattern that starts with `!` takes some away."""
    names = dict.fromkeys(program.graph_signature.parameters)
    if isinstance(trainable, bool):
        return {each for each in names if trainable and program.state_dict[each].requires_grad}
    chosen: set[str] = set()
    for pattern in [trainable] if isinstance(trainable, str) else trainable:
        plain = pattern.removeprefix("!")
        found = {each for each in names if fnmatchcase(each, plain)}
        if not found:
            raise rt.ModelError(
                f"trainable: no parameter is like {plain!r}; {choices(plain, names)}"
            )
        chosen = chosen | found if plain == pattern else chosen - found
    return chosen


def _add_inputs(
    importer: Importer, program: ExportedProgram, trained: set[str]
) -> dict[str, Array]:
    """Give each placeholder of the graph its value. Returns the arrays of those that are state."""
    g, signature, state = importer.g, program.graph_signature, dict[str, Array]()
    tensors, changed = program.state_dict | program.constants, signature.buffers_to_mutate.values()
    pairs = list(
        zip(program.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True)
    )
    # A weight that several layers share is one tensor under several names.
    names: dict[object, list[str]] = defaultdict(list)
    for _, spec in pairs:
        if spec.kind in _WEIGHTS:
            names[_identity(tensors[spec.target])].append(spec.target)
    weights: dict[object, rt.Value] = {}
    for node, spec in sorted(pairs, key=lambda pair: pair[1].kind in _WEIGHTS):
        if spec.kind not in _WEIGHTS:
            importer.add_input(node, node.name)
            continue
        tensor = tensors[spec.target]
        if (key := _identity(tensor)) not in weights:
            name, array = names[key][0], to_array(tensor)
            is_trained = not trained.isdisjoint(names[key])
            if is_trained or any(each in changed for each in names[key]):
                weights[key] = g.placeholder(name, array.dtype, array.shape, trainable=is_trained)
                state[name] = array
            else:
                weights[key] = g.constant(name, array)
        importer.values[node] = weights[key]
    return state


def _identity(tensor: torch.Tensor) -> object:
    return (tensor.data_ptr() or id(tensor), tensor.dtype, tensor.shape, tensor.stride())


def _add_outputs(importer: Importer, program: ExportedProgram) -> None:
    g, signature, names = importer.g, program.graph_signature, Names()
    for name in g.function.module.placeholders:
        names.unique(name)
    nodes = {node.name: node for node in program.graph.find_nodes(op="placeholder")}
    owners = {each.target or each.arg.name: nodes[each.arg.name] for each in signature.input_specs}
    pairs = list(zip(signature.output_specs, importer.outputs(program.graph), strict=True))
    given = [value for spec, value in pairs if spec.kind is OutputKind.USER_OUTPUT and value]
    for place, value in enumerate(given):
        g.save(names.unique(f"output_{place}" if len(given) > 1 else "output"), value)
    for spec, value in pairs:
        if spec.kind is not OutputKind.USER_OUTPUT and spec.target in owners:
            g.save(importer.values[owners[spec.target]], value)


def _listed(problems: Mapping[Node, str]) -> str:
    places = defaultdict[str, dict[str, None]](dict)
    for node, cause in problems.items():
        frames = _PLACE.findall(node.meta.get("stack_trace") or "")
        own = [each for each in frames if not each[0].startswith(torch.__path__[0])] or frames
        places[f"{node.target}: {cause}"][
            ":".join(own[-1]) if own else f"the node {node.name}"
        ] = None
    lines = []
    for problem, found in places.items():
        more = f" and {len(found) - _MOST_PLACES} more" * (len(found) > _MOST_PLACES)
        lines.append(f"\n  {problem}\n    at {', '.join([*found][:_MOST_PLACES])}{more}")
    return f"these operators are not supported:{''.join(lines)}"
