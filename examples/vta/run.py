"""Multiplies 8 x 32 by 32 x 16 on the simulated VTA, and checks the result against NumPy."""

import numpy as np
from vta_ops.isa import ISA

from nodegen_toolkit import targets

# `dram` counts entries of the memory that is meant, so the weights start at byte 256, the micro-ops
# at 768 and the result at 784. Each `push` sends a token, for which a `pop` of another unit waits.
LISTING = """
LoadInp sram=0 dram=0 ys=1 xs=16                       # each row of x is two entries
LoadWgt sram=0 dram=1 ys=1 xs=2 push_next=1
LoadUop sram=0 dram=192 ys=1 xs=1
Gemm reset=1 bgn=0 end=1 outer=1 inner=8 d_i=1
Gemm bgn=0 end=1 outer=2 inner=8 d_i=1 s_o=1 s_i=2 w_o=1 pop_prev=1
Alu bgn=0 end=1 outer=1 inner=8 d_i=1 op=3 use_imm=1 imm=9                  # shift right
Alu bgn=0 end=1 outer=1 inner=8 d_i=1 op=0 use_imm=1 imm=127                # minimum
Alu bgn=0 end=1 outer=1 inner=8 d_i=1 op=1 use_imm=1 imm=-128 push_next=1   # maximum
Store sram=0 dram=49 ys=1 xs=8 pop_prev=1 push_prev=1
Finish pop_next=1
"""

random = np.random.default_rng(0)
x, w = random.integers(-128, 128, (8, 32), "int8"), random.integers(-128, 128, (32, 16), "int8")
blocks = w.reshape(2, 16, 16).transpose(0, 2, 1)
micro_ops = bytes(16)  # The one that is loaded has 0 in `dst`, `src` and `wgt`.
host = x.tobytes() + blocks.tobytes() + micro_ops + bytes(8 * 16)

simulator = targets.Simulator(ISA, {"host": host})
timeline = simulator.run(ISA.assemble(LISTING))

result = simulator.memories["host"][784:].view("int8").reshape(8, 16)
np.testing.assert_array_equal(result, np.clip(x.astype("int32") @ w >> 9, -128, 127))
print(f"The product is exact, and takes {timeline.cycles} cycles.")
for unit in timeline.units:
    print(f"{unit:8}{timeline.busy(unit):4} busy")
