"""A `stages` entry becomes a StageDef."""

import re

from nodegen.builders import names
from nodegen.diagnostics import FollowOnError, SpecError, unknown
from nodegen.model import Namespace, StageDef
from nodegen.spec.schema import RULE_STAGES
from nodegen.spec.tree import Table, Text

_LOWERING = "lower"


def build_stage(key: Text, entry: Table, space: Namespace) -> StageDef:
    """A stage can stand beside a standard one, an inherited one, or one that comes before it."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,99}", key.value):
        rule = "an ASCII letter, then up to 99 letters, digits, hyphens and underscores"
        raise SpecError(key.at, f"{key.value[:80]!r} cannot name a stage: use {rule}")
    known = [*RULE_STAGES, _LOWERING, *space.stages]
    if key.value in known:
        raise SpecError(key.at, f"there is a stage named {key.value!r} already")
    if not entry.is_whole:
        raise FollowOnError
    if ("before" in entry) == ("after" in entry):
        raise SpecError(key.at, "a stage has one of `before` and `after`")
    neighbour = entry.optional_text("before") or entry.text("after")
    if neighbour.value not in known:
        raise unknown(neighbour.at, "stage", neighbour.value, known)
    return StageDef(
        name=key.value,
        before=entry.string("before"),
        after=entry.string("after"),
        alone=entry.flag("alone"),
        required=entry.flag("required"),
        backend=(
            names.backend(entry.text("backend"), space.backends) if "backend" in entry else None
        ),
    )
