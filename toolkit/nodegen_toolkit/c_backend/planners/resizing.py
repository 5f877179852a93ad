"""Plans the kernel that says which elements go into each of a resized axis."""

from nodegen_ops import ResizeTapsInst
from nodegen_standard.functions import ResizedAxis
from nodegen_toolkit.c_backend.planners.plans import Kernel, Target, takes_varying_sizes


@takes_varying_sizes
def taps(inst: ResizeTapsInst, target: Target) -> Kernel:
    settings = {"taps": inst.picks.shape[1], "is_single": ResizedAxis(**inst.members).is_single}
    return Kernel("resize_taps", inst.members | settings)
