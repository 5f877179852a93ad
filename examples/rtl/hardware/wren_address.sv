// An address that follows three nested loops, each with a stride of its own.
module wren_address #(
    parameter int WIDTH = 8
) (
    input  logic             clock,
    input  logic             start,
    input  logic             advance,
    input  logic             ends_middle,
    input  logic             ends_inner,
    input  logic [WIDTH-1:0] first,
    input  logic [WIDTH-1:0] outer_stride,
    input  logic [WIDTH-1:0] middle_stride,
    input  logic [WIDTH-1:0] inner_stride,
    output logic [WIDTH-1:0] address
);
  // Where the present turns of the outer and the middle loop began.
  logic [WIDTH-1:0] outer_start, middle_start;

  always_ff @(posedge clock) begin
    if (start) {outer_start, middle_start, address} <= {3{first}};
    else if (advance) begin
      if (ends_middle) {outer_start, middle_start, address} <= {3{outer_start + outer_stride}};
      else if (ends_inner) {middle_start, address} <= {2{middle_start + middle_stride}};
      else address <= address + inner_stride;
    end
  end
endmodule
