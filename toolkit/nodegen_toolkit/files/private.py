"""Folders for caches, whose files run as code in this process."""

import os
import stat
from pathlib import Path


def private_folder(folder: Path) -> Path | None:
    """A folder that is the user's alone, which is made if there is none.

    It gives None if the folder cannot be written, or if others may have written to it.
    """
    try:
        folder.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        folder.mkdir(exist_ok=True, mode=0o700)
        facts = folder.stat()
        # Windows has neither these owners nor these modes, and keeps a user's caches private.
        if hasattr(os, "geteuid"):
            if facts.st_uid != os.geteuid() or facts.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
                return None
            if facts.st_mode & (stat.S_IRWXG | stat.S_IRWXO):
                folder.chmod(0o700)
    except OSError:
        return None
    return folder if os.access(folder, os.W_OK | os.X_OK) else None
