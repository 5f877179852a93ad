"""Chooses the ops that can be operators of PyTorch, and writes their schemas and parameters."""

from typing import Any

from nodegen.model import InputDef, NodeDef, OpSetDef

_MEMBER_TYPES = {
    "bool": "bool",
    "int": "int",
    "unsigned": "SymInt",
    "float": "float",
    "string": "str",
    "enum": "str",
    "dtype": "str",
    "ints": "int[]",
    "unsigneds": "SymInt[]",
    "dims": "SymInt[]",
    "floats": "float[]",
}
_OWN_NAMES = ("load", "torch")


def torch_context(opset: OpSetDef) -> dict[str, Any]:
    """For each such op: its name, its node and its schema."""
    nodes = [node for node in opset.nodes if _suits_torch(node)]
    return {
        "torch_ops": [
            (node.method + "_" * (node.method in _OWN_NAMES), node, _schema(node)) for node in nodes
        ]
    }


def _suits_torch(node: NodeDef) -> bool:
    """Whether it is a pure function from tensors and plain members to a fixed number of tensors."""
    is_pure = not (node.side_effects or node.unique or node.backend or node.forward)
    has_plain_members = all(each.type in _MEMBER_TYPES for each in node.members)
    has_plain_results = not any(each.variadic or each.optional for each in node.results)
    is_callable = bool(node.method and node.inputs and node.results) and not node.handwritten
    return is_callable and is_pure and has_plain_members and has_plain_results


def _schema(node: NodeDef) -> str:
    arguments = [f"{_input_type(each)} {each.name}" for each in node.inputs]
    arguments += [f"{_MEMBER_TYPES[each.type]} {each.name}" for each in node.members]
    return f"({', '.join(arguments)}) -> ({', '.join(['Tensor'] * len(node.results))})"


def _input_type(field: InputDef) -> str:
    return "Tensor[]" if field.variadic else "Tensor?" if field.optional else "Tensor"
