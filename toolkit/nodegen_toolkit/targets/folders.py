"""Writes files that belong together, so that a failure leaves the earlier ones as they were."""

from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from nodegen_toolkit.files import replacing


def write_together(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files by their names. None takes its place until all have been written."""
    folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as staged:
        for name, contents in files.items():
            file = staged.enter_context(replacing(folder / name))
            file.write(contents)
            # A full disk must show before the first file takes its place.
            file.flush()
