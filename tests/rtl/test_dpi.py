"""A SystemVerilog test bench steps the C model through DPI, and checks it by the test vectors."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

from built_bundles import make
from described_devices import FIXTURES, SPECS, isa_of
from nodegen_toolkit import targets

pytestmark = pytest.mark.rtl

BENCH = """
module bench;
  import dpi_ops_model::*;

  typedef struct packed {
    int instruction;
    shortint place, count;
    longint index;
    bit [31:0][7:0] data;
  } change;

  dpi_ops_model_word code[INSTRUCTIONS];
  bit [383:0] changes[CHANGES];
  bit [7:0] host[HOST_BYTES];

  initial begin
    automatic chandle model = dpi_ops_model_open(null, 64'(HOST_BYTES), 0);
    automatic int line = 0, checked = 0;
    automatic change expected;
    $readmemh("vectors/code.hex", code);
    $readmemh("vectors/steps.hex", changes);
    $readmemh("vectors/host.before.hex", host);
    foreach (host[at])
      void'(dpi_ops_model_set(model, dpi_ops_model_place_host, 64'(at), 64'(host[at])));
    foreach (code[number]) begin
      if (dpi_ops_model_step(model, code[number]) != 0) $fatal(1, dpi_ops_model_fault(model));
      for (expected = changes[line]; line < CHANGES && expected.instruction == number; ) begin
        for (int at = 0; at < 32'(expected.count); at++, checked++)
          if (dpi_ops_model_get(model, 32'(expected.place), expected.index + 64'(at))
              != 64'(expected.data[at]))
            $fatal(1, "instruction %0d differs", number);
        line++;
        expected = changes[line];
      end
    end
    $display("%0d lines, %0d bytes", line, checked);
    if (dpi_ops_model_step(model, '1) != 0) $display("%s", dpi_ops_model_fault(model));
    dpi_ops_model_close(model);
    $finish;
  end
endmodule
"""


def test_a_bench_finds_each_instructions_changes_in_the_model(make_pack):
    isa = isa_of(make_pack, "dpi", SPECS["vta"].read_text(), "UOP_DISTANCE=1")
    with np.load(FIXTURES / "vta_recorded.npz") as file:
        code, host = file["code_0"].tobytes(), file["before_0"]
    targets.Simulator(isa, {"host": host}).run(code, "vectors", steps=True)
    changes = Path("vectors/steps.hex").read_text().splitlines()[1:]
    sizes = {"INSTRUCTIONS": len(code) // 16, "CHANGES": len(changes), "HOST_BYTES": len(host)}
    parameters = ", ".join(f"int {name} = {size}" for name, size in sizes.items())
    Path("bench.sv").write_text(BENCH.replace("bench;", f"bench #({parameters});", 1))
    targets.write_model(isa, "model")
    make("model")
    sources = ["model/dpi_ops_model.sv", "bench.sv", Path("model/libdpi_ops_model.a").resolve()]
    subprocess.run(["verilator", "--binary", "--top", "bench", *sources], check=True)

    said = subprocess.run(["obj_dir/Vbench"], capture_output=True, text=True).stdout.splitlines()
    assert said[:2] == [
        f"{len(changes)} lines, {sum(int(each.split('_')[2], 16) for each in changes)} bytes",
        f"instruction {sizes['INSTRUCTIONS']}: no opcode matches it",
    ]
