"""How many cores this process can keep busy."""

import math
import os
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath


def usable_cores(root: Path = Path("/")) -> int:
    """The cores that the process may run on, but no more than its container's CPU quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    # Threads past the quota would spin, and have the whole process put on hold.
    return max(min([allowed or 1, *map(math.floor, _quotas(root))]), 1)


@cache
def _quotas(root: Path) -> list[float]:
    """The limit, in cores, of each Linux control group that the process is in or under."""
    groups, quotas = [PurePosixPath("/")], []
    with suppress(OSError, ValueError):
        for line in (root / "proc/self/cgroup").read_text(encoding="utf-8").splitlines():
            _, controllers, path = line.split(":", 2)
            if controllers == "" or "cpu" in controllers.split(","):
                groups += [PurePosixPath(path), *PurePosixPath(path).parents]
    for group in groups:
        # Without a limit, version 2 says "max" and version 1 says -1.
        with suppress(OSError, ValueError):
            quota, period = (root / f"sys/fs/cgroup/{group}/cpu.max").read_bytes().split()
            quotas.append(int(quota) / int(period))
        with suppress(OSError, ValueError):
            folder = root / f"sys/fs/cgroup/cpu/{group}"
            microseconds = int((folder / "cpu.cfs_quota_us").read_bytes())
            if microseconds > 0:
                quotas.append(microseconds / int((folder / "cpu.cfs_period_us").read_bytes()))
    return quotas
