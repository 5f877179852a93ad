"""Exports a node through its instructions, if each is a copy or has a `compute` or an `element`."""

import nodegen_runtime as rt
from nodegen_runtime.loops import loops_of
from nodegen_runtime.opdef import ElementInstruction
from nodegen_runtime.tooling import typed_formula
from nodegen_toolkit.onnx.exporting.elements import export_loops
from nodegen_toolkit.onnx.exporting.graph import Tensor, Unsupported
from nodegen_toolkit.onnx.exporting.guards import alone, guards_of, recorded, rest_on
from nodegen_toolkit.onnx.exporting.primitives import primitive
from nodegen_toolkit.onnx.exporting.sizes import SizedGraph

NO_WAY = "it has no `onnx` mapping in the standard domain, no `lower` and no formula"


def export_formulas(graph: SizedGraph, node: rt.Node, inputs: list[Tensor]) -> list[Tensor]:
    ir, inferred = _instructions(node), set(guards_of(node, as_compiled=True))
    rest_on(graph, node, [guard for guard in ir.guards if guard not in inferred])
    weights = {weight.placeholder: weight for weight in ir.placeholders}
    held: dict[rt.Buffer, Tensor] = {
        weights[f"input {index}"]: tensor
        for index, tensor in enumerate(inputs)
        if f"input {index}" in weights
    }
    for inst in ir.body:
        if any(isinstance(each, rt.View) for each in inst.operands) or rt.fused_activation(inst):
            raise Unsupported(NO_WAY)
        if isinstance(inst, rt.CopyInst):
            held[inst.outputs[0]] = held[inst.inputs[0]]
        elif inst.formula is not None:
            held[inst.outputs[0]] = _compute(graph, node, inst, held)
        elif isinstance(inst, ElementInstruction):
            given = {n: held[each] for n, each in enumerate(inst.operands) if each in inst.inputs}
            with recorded(graph, node):
                loops = loops_of(inst)
            found = export_loops(graph, loops, given)
            held |= {each: found[n] for n, each in enumerate(inst.operands) if n not in given}
        else:
            raise Unsupported(NO_WAY)
    return [held[weights[f"result {index}"]] for index in range(len(node.results))]


def _instructions(node: rt.Node) -> rt.IRFunction:
    """The IR of a function that has just this node."""
    try:
        ir = rt.run_passes(alone(node), ["irgen"])
    except rt.CompileError:
        raise Unsupported(NO_WAY) from None
    assert isinstance(ir, rt.IRFunction)
    return ir


def _compute(
    graph: SizedGraph, node: rt.Node, inst: rt.Instruction, held: dict[rt.Buffer, Tensor]
) -> Tensor:
    result, *sources = inst.operands
    entries = [field.pick(inst.operands, inst.operand_groups) for field in inst.operand_fields[1:]]
    dtypes = [entry and entry.dtype for entry in entries]
    values = [held[each] for each in sources]
    read: set[int] = set()
    with recorded(graph, node):
        formula = typed_formula(inst.formula, dtypes, inst.members, result.dtype)
    for name, arguments, dtype in formula.steps:
        read.update(each for each in arguments if isinstance(each, int))
        operands = [values[a] if isinstance(a, int) else graph.constant(a) for a in arguments]
        values.append(primitive(graph, name, operands, dtype))
    if any(index in read and each.shape == result.shape for index, each in enumerate(sources)):
        return values[-1]
    return graph.op("Expand", values[-1], graph.ints(result.shape))
