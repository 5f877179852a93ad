"""Plans all layers together: which there are, how their tensors lie, and which stay on the host."""
