"""The standard IR passes, in their order. `place_declarations` must follow the last that runs."""

from nodegen_runtime.passes import cleanup, sharing

MEMORY_PASSES = {
    "dead-stores": cleanup.remove_dead_stores,
    "expose-copies": sharing.expose_copies,
    "read-through": sharing.read_through_copies,
    "write-through": sharing.write_through_copies,
    "in-place": sharing.run_in_place,
}
