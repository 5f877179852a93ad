"""`nodegen cmodel`: writes a device as C, for a hardware test bench."""

from argparse import Namespace

from nodegen.commands.code_files import instruction_set
from nodegen.commands.subjects import reporting
from nodegen_toolkit.targets import write_model


def run(args: Namespace) -> int:
    isa = instruction_set(args)
    with reporting():
        write_model(isa, args.out)
    print(f"{args.out}: the C model of {isa.opset.name}")
    return 0
