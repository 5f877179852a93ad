"""The entries of `specs/aten.yaml` that take more than a formula. None imports PyTorch."""
