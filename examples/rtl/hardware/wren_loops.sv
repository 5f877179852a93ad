// Counts through three nested loops, a turn for each `advance`. Only the outer one may be empty.
module wren_loops
  import wren_types::*;
(
    input  logic   clock,
    input  logic   reset,
    input  logic   start,
    input  logic   advance,
    input  count_t outers,
    input  count_t middles,
    input  count_t inners,
    output turn_t  turn
);
  logic active, ends_outer, ends_middle, ends_inner;
  count_t outer, middle, inner;

  assign ends_inner = inner == inners - 1'b1;
  assign ends_middle = ends_inner && middle == middles - 1'b1;
  assign ends_outer = ends_middle && outer == outers - 1'b1;
  assign turn = {active, outer, middle, inner, ends_middle, ends_inner};

  always_ff @(posedge clock) begin
    if (reset) active <= 1'b0;
    else if (start) active <= outers != '0;
    else if (advance && ends_outer) active <= 1'b0;

    if (start) begin
      {outer, middle, inner} <= '0;
    end else if (advance) begin
      inner <= ends_inner ? '0 : inner + 1'b1;
      if (ends_inner) middle <= ends_middle ? '0 : middle + 1'b1;
      if (ends_middle) outer <= outer + 1'b1;
    end
  end
endmodule
