// A memory with a port for writing and one for reading. A read takes a cycle, and gives what the
// entry held before a write in the same cycle.
module wren_ram #(
    parameter int WIDTH = 8,
    parameter int DEPTH = 2
) (
    input  logic                     clock,
    input  logic                     write,
    input  logic [$clog2(DEPTH)-1:0] write_address,
    input  logic [        WIDTH-1:0] write_data,
    input  logic                     read,
    input  logic [$clog2(DEPTH)-1:0] read_address,
    output logic [        WIDTH-1:0] read_data
);
  logic [WIDTH-1:0] entries[DEPTH];

  always_ff @(posedge clock) begin
    if (write) entries[write_address] <= write_data;
    if (read) read_data <= entries[read_address];
  end
endmodule
