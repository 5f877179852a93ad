"""Where things stand in a saved module.

Placeholders are the graph's inputs and constants its initializers. Each function is a `Function`
node whose `body` holds one custom op per node: the domain is the op set, the attributes are the
members, and the inputs are followed by the predicate. Its origins are in its metadata.

Format 2 adds sizes that vary, as text, and a `Member` node for each function that is a member.
Those do not nest, so each is there once, and all constants are initializers of the one graph.
"""

import onnx

DOMAIN = "nodegen.module"
FORMAT_VERSIONS = (1, 2)
"""Stored as the opset version of DOMAIN."""

FUNCTION, MEMBER = "Function", "Member"
PLACEHOLDER, CONSTANT, VALUE = "placeholder/", "constant/", "value/"
GROUPS, PREDICATED, TRAINABLE = "nodegen.groups", "nodegen.predicated", "nodegen.trainable"
ORIGINS, DIMS, GUARDS = "nodegen.origins", "nodegen.dims", "nodegen.guards"


def is_saved_module(model: onnx.ModelProto) -> bool:
    return any(entry.domain == DOMAIN for entry in model.opset_import)


def member_prefix(number: int) -> str:
    """What the names of the storage of a `Member` node start with. They count from 0."""
    return f"member{number}/"
