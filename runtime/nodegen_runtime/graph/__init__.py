"""The dataflow graph: nodes and their types, functions and modules."""
