"""What the ops of `nodegen_c_ops` mean: the hand-written half of that pack, in NumPy."""
