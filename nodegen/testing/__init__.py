"""Tests derived from the specs. `names` and `check` make pytest cases of them."""

from nodegen.testing.findings import CheckError
from nodegen.testing.suite import check, check_device, names

__all__ = ["CheckError", "check", "check_device", "names"]
