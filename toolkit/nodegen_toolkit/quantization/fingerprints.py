"""Tells whether two functions are the same model, also if they were loaded with other sizes."""

import hashlib
import re
from collections import Counter
from typing import NamedTuple

import numpy as np

import nodegen_runtime as rt
from nodegen_runtime.graph.body import bodies_in
from nodegen_runtime.graph.storage import payload
from nodegen_runtime.tensor import FLOAT, Array


class Fingerprint(NamedTuple):
    """What a profile keeps of the function that it was measured on.

    `graph` is a digest of all that the function computes, which also depends on the types of its
    `inputs`. `numbers` has a `PLACE DIGEST` for each float constant and element-wise float op.
    """

    inputs: str
    graph: str
    numbers: list[str]

    def difference(self, other: "Fingerprint") -> str | None:
        """Say how the function of `other` differs, or return None if it is the same model.

        Other sizes add and remove ops and constants, but put none in the place of another.
        """
        gone, new = (
            {entry.rpartition(" ")[0] for entry in Counter(first.numbers) - Counter(second.numbers)}
            for first, second in ((self, other), (other, self))
        )
        if gone & new:
            return f"they differ in {min(gone & new)}"
        is_same = self.inputs != other.inputs or self.graph == other.graph
        return None if is_same else "they differ in their ops"


def digest_of(content: Array | str) -> str:
    """A short hash of a text, or of an array's type and elements."""
    if isinstance(content, str):
        return hashlib.sha256(content.encode()).hexdigest()[:32]
    elements = np.ascontiguousarray(content).reshape(-1).view(np.uint8)
    return digest_of(f"{content.dtype}{content.shape}{hashlib.sha256(elements.data).hexdigest()}")


def fingerprint_of(function: rt.Function) -> Fingerprint:
    """The fingerprint of a function. Only the names of its placeholders count."""
    digests: dict[rt.Value, str] = {}
    constants, curves, effects = [], set(), []
    for each in [*(body.function for body in bodies_in(function.nodes)), function]:
        for stored in each.storage():
            value, array = stored.result, payload(stored.result)
            digests[value] = digest_of(value.name if array is None else array)
            if array is not None and value.dtype in FLOAT:
                # Equal weights may be one constant. Sizes decide how often a number is used.
                count = len(value.uses) if value.size > 1 else 1
                constants += [f"a constant of {value.type} {digests[value]}"] * count
        for node in each.ordered(each.effects):
            # The default text of a user's object has its address.
            op = node.kind + re.sub(r" at 0x\w+", "", repr(node.members))
            digest = digest_of(op + "".join(digests[value] for value in node.inputs))
            digests |= {value: f"{digest}:{value.index}" for value in node.results}
            if node.has_side_effects:
                effects.append(digest)
            elif node.is_data_parallel and node.results[0].dtype in FLOAT:
                curves.add(f"an element-wise op {digest_of(op)}")
    inputs = ", ".join(map(str, function.inputs.values()))
    return Fingerprint(inputs, digest_of("".join(effects)), sorted([*constants, *curves]))
