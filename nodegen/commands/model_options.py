"""The arguments of the commands that take a model."""

from typing import Any


def add_commands(commands: Any) -> None:
    """Add `run`, `dump` and `view` to the command line."""
