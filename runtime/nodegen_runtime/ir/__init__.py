"""The instruction IR: buffers, instructions, the alias analysis and the plan of each memory."""
