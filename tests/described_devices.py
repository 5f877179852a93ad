"""The devices whose instructions say what they do, and a way to write code for them."""

from importlib import import_module
from pathlib import Path

from nodegen.cli import main

ROOT = Path(__file__).parents[1]
FIXTURES = ROOT / "tests/fixtures/devices"
SPECS = {
    "lane": FIXTURES / "lane.yaml",
    "npu": FIXTURES / "npu.yaml",
    "vta": ROOT / "examples/vta/specs/vta.yaml",
    "gemmini": ROOT / "examples/gemmini/specs/gemmini.yaml",
}


def isa_of(make_pack, name, spec, *settings, kernels=""):
    """Generates `<name>_ops` from the text of a spec, and gives its instruction set."""
    package = make_pack(name, spec, kernels)
    if settings:
        flags = [word for each in settings for word in ("--set", each)]
        assert main(["generate", name, "--out", package, *flags]) == 0
    return import_module(f"{package}.isa").ISA


def word(isa, kind, /, **fields):
    """The bytes of one instruction. The fields that are left out have bits of 0."""
    encoding = isa.encodings[isa.opset.instructions[kind]]
    return (encoding.pattern | encoding.format.pack(fields)).to_bytes(
        encoding.format.nbytes, "little"
    )
