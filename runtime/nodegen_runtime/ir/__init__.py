"""The instruction IR: buffers, instructions, IRGen, memory passes and the arena plan."""
