"""Turns nodes into layers: one formula over affine operands, with at most one reduction."""
