"""The order of the IR passes."""

from collections.abc import Callable

from nodegen_runtime.ir import cleanup, sharing
from nodegen_runtime.ir.function import IRFunction

IR_PASSES = {
    "dead-stores": cleanup.remove_dead_stores,
    "expose-copies": sharing.expose_copies,
    "read-through": sharing.read_through_copies,
    "write-through": sharing.write_through_copies,
    "in-place": sharing.run_in_place,
}


def optimize_ir(ir: IRFunction, observer: Callable[[str, IRFunction], None] | None = None) -> None:
    for stage, run_pass in IR_PASSES.items():
        run_pass(ir)
        if observer is not None:
            cleanup.place_declarations(ir)
            observer(stage, ir)
    cleanup.place_declarations(ir)
