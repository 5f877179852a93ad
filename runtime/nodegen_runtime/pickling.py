"""The stored form of pickles, which names no place in nodegen's source but `restore`.

Each `__reduce__` returns `restore, (what, *fields)`. Stored files fix each `what` and its fields,
so a new layout needs a new `what`. The code behind one may move, if the table below follows it.
"""

import sys
from collections.abc import Mapping
from importlib import import_module
from operator import attrgetter
from typing import Any, SupportsIndex

from nodegen_runtime.errors import ModelError

_MAKERS = {
    "Backend": "nodegen_runtime:Backend",
    "Bindings": "nodegen_runtime:Bindings",
    "CBackend": "nodegen_toolkit.c_backend:CBackend",
    "Module": "nodegen_runtime:Module",
    "body": "nodegen_runtime.graph.body:restored_body",
    "function": "nodegen_runtime.graph.module:function_named",
    "inference": "nodegen_runtime.graph.inference:InferenceInputs.restored",
    "op set": "nodegen_runtime.opsets.opset:opset_named",
    "placed dims": "nodegen_runtime.members:PlacedDims",
    "type": "nodegen_runtime:TensorType",
    # Programs
    "lowered program": "nodegen_runtime.passes.driver:restore_lowered_program",
    "program": "nodegen_runtime.passes.driver:restore_program",
    # Sizes
    "broadcast": "nodegen_runtime.sizes.inferred:broadcast_size",
    "dim": "nodegen_runtime.sizes.size:_dim",
    "floor_div": "operator:floordiv",
    "guard": "nodegen_runtime.sizes.guards:Guard",
    "inferred size": "nodegen_runtime.sizes.inferred:inferred_size",
    "max": "nodegen_runtime.sizes.size:larger",
    "min": "nodegen_runtime.sizes.size:smaller",
    "position": "nodegen_runtime.sizes.inferred:position",
    "sum": "nodegen_runtime.sizes.size:_sum_of_products",
}
"""For each `what`, the module and the name of the function that takes its fields."""


def restore(what: str, *fields: Any) -> Any:
    """Make an object again from the fields that its pickle holds."""
    if what not in _MAKERS:
        raise ModelError(f"the pickle holds a {what!r}, which only a later nodegen can read")
    return _maker(what)(*fields)


def _maker(what: str) -> Any:
    module, _, name = _MAKERS[what].partition(":")
    return attrgetter(name)(import_module(module))


def reduced_instance(instance: object, protocol: SupportsIndex) -> Any:
    """What `__reduce_ex__` returns in a class that users may extend.

    An instance of nodegen's own class is made without arguments, and then given its state. One of a
    user's subclass is left to pickle, which names that subclass.
    """
    name = type(instance).__name__
    if name in _MAKERS and _maker(name) is type(instance):
        return restore, (name,), instance.__getstate__()
    return object.__reduce_ex__(instance, protocol)


def stored_op(cls: Any) -> Any:
    """The package and the kind of a node class, or the class itself if no package exports it."""
    package = "nodegen_runtime" if cls.opset is None else cls.opset.name
    is_exported = getattr(sys.modules.get(package), cls.__name__, None) is cls
    return (package, cls.kind) if is_exported else cls


def restored_op(stored: Any) -> Any:
    """The node class that `stored_op` has named."""
    if isinstance(stored, type):
        return stored
    package, kind = stored
    cls = getattr(import_module(package), f"{kind}Node", None)
    if cls is None:
        raise ModelError(f"the pickle holds the op {kind} of {package}, which has no such op")
    return cls


def stored_members(cls: Any, members: Mapping[str, Any]) -> Mapping[str, Any]:
    """A node's members, with plain data for each whose class has `to_data` and `from_data`."""
    for field in cls.member_fields:
        member, custom = members[field.name], field.type.custom
        if type(member) is custom and hasattr(custom, "to_data") and hasattr(custom, "from_data"):
            members = {**members, field.name: member.to_data()}
    return members


def restored_members(cls: Any, stored: Mapping[str, Any]) -> dict[str, Any]:
    """The members that `stored_members` was given. One that the op has gained has its default."""
    members = dict(stored)
    for field in cls.member_fields:
        name, custom = field.name, field.type.custom
        if name not in stored:
            defaults = {} if cls.opset is None else cls.opset.member_defaults(cls)
            if name not in defaults:
                raise ModelError(f"the pickle has no value for the member {name!r} of {cls.kind}")
            members[name] = defaults[name]
        elif hasattr(custom, "from_data") and not isinstance(stored[name], custom):
            members[name] = custom.from_data(stored[name])
    return members


def restored_groups(cls: Any, count: int, stored: tuple[int, ...] | None) -> tuple[int, ...] | None:
    """How many of `count` inputs each field has. A field that the op has gained has none."""
    groups = (1,) * count if stored is None else stored
    gained = len(cls.input_fields) - len(groups)
    return groups + (0,) * gained if gained else stored
