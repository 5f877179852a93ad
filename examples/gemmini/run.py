"""Multiplies 8 x 32 by 32 x 16 on the simulated Gemmini, and checks the result against NumPy."""

import numpy as np
from gemmini_ops.isa import ISA

from nodegen_toolkit import targets

# The address 0 means zeros, so x starts at byte 64, the weights at 320 and the result at 832.
LISTING = """
ConfigEx a_step=1 c_step=1
ConfigLd channel=0 stride=32 block=16 scale=1
ConfigLd channel=1 stride=16 block=16 scale=1
ConfigSt stride=64 scale=1

Mvin dram=64 at=0 rows=8 cols=32          # two blocks, at the entries 0 and 16
Mvin2 dram=320 at=32 rows=16 cols=16
Mvin2 dram=576 at=48 rows=16 cols=16

Preload b=32 b_rows=16 b_cols=16 at=0 rows=8 cols=16
ComputePreloaded a=0 rows=8 depth=16
Preload b=48 b_rows=16 b_cols=16 at=0 rows=8 cols=16 add=1
ComputePreloaded a=16 rows=8 depth=16

MvoutRaw dram=832 at=0 rows=8 cols=16
"""

random = np.random.default_rng(0)
x, w = random.integers(-128, 128, (8, 32), "int8"), random.integers(-128, 128, (32, 16), "int8")
host = bytes(64) + x.tobytes() + w.tobytes() + bytes(8 * 16 * 4)

simulator = targets.Simulator(ISA, {"host": host})
timeline = simulator.run(ISA.assemble(LISTING))

result = simulator.memories["host"][832:].view("int32").reshape(8, 16)
np.testing.assert_array_equal(result, x.astype("int32") @ w)
print(f"The product is exact, and takes {timeline.cycles} cycles.")
for unit in timeline.units:
    print(f"{unit:8}{timeline.busy(unit):4} busy")
