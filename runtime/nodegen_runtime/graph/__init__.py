"""The dataflow graph: nodes, functions, modules and the passes over them."""
