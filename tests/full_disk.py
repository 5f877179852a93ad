"""Makes writes fail as they do on a full disk."""

import resource
import sys
from contextlib import contextmanager


@contextmanager
def files_limited_to(nbytes):
    """No file grows past this size, in this process or in one that it starts."""
    limits, skips_bytecode = resource.getrlimit(resource.RLIMIT_FSIZE), sys.dont_write_bytecode
    # Python would keep a cached module that was cut short.
    sys.dont_write_bytecode = True
    resource.setrlimit(resource.RLIMIT_FSIZE, (nbytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sys.dont_write_bytecode = skips_bytecode
