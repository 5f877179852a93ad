"""The NumPy kernels and type rules of the standard ops. Each module serves the spec of its name."""
