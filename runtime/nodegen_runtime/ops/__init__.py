"""Kernels, type rules and IRGen cases of the standard ops, one module per spec file."""
