"""The hand-written half of the standard ops: type rules, NumPy kernels and rewrites."""
