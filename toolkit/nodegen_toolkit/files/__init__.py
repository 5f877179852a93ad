"""Reads files up to a limit, and writes them so that nothing of the user's is lost.

It imports nothing else of nodegen, so the generator uses it too.
"""

from nodegen_toolkit.files.reading import read_limited
from nodegen_toolkit.files.writing import replacing

__all__ = ["read_limited", "replacing"]
