"""Exports a node through its instructions, if each is a copy or has a `compute` or an `element`."""

import nodegen_runtime as rt
from nodegen_runtime.elements.instruction import ElementInstruction, loops_of
from nodegen_runtime.formulas.compute import compute_term
from nodegen_runtime.formulas.terms import FLOAT64
from nodegen_runtime.sizes.holders import same
from nodegen_toolkit.onnx.exporting.elements import export_loops, export_term
from nodegen_toolkit.onnx.exporting.graph import Tensor, Unsupported
from nodegen_toolkit.onnx.exporting.guards import alone, guards_of, recorded, rest_on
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
            held |= {each: found[n] for n, each in enumerate(inst.operands) if each in inst.outputs}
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
    result, *entries = [each.read(inst) for each in inst.operand_fields]
    dtypes = [entry and entry.dtype for entry in entries]
    with recorded(graph, node):
        # ONNX has no long double.
        root = compute_term(inst.formula, dtypes, inst.members, result.dtype, widest=FLOAT64)
    value = export_term(graph, root, [held[each] for each in inst.inputs])
    read = [inst.inputs[term.detail] for term in root.walk() if term.kind == "input"]
    if any(same(each.shape, result.shape) for each in read):
        return value
    return graph.op("Expand", value, graph.ints(result.shape))
