"""The Markdown reference of an op set."""

from nodegen.model import OpSetDef
from nodegen.spec.files import MARK


def render_reference(opset: OpSetDef, use_cache: bool) -> str:
    return f"<!-- {MARK} -->\n"
