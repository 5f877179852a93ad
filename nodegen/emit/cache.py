"""Where the generator keeps what makes its next run faster."""

import os
from contextlib import suppress
from pathlib import Path

import platformdirs


def cache_folder() -> Path | None:
    """None if it cannot be written; the generator is then only slower."""
    folder = platformdirs.user_cache_path("nodegen") / "generate"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return folder if os.access(folder, os.W_OK) else None
