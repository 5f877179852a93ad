// Holds the unfinished instructions of a unit, and the tokens that it has been sent.
//
// The oldest instruction is `ready` once its tokens are there. It runs from `start` until the unit
// is `idle` again, and then sends its own. Bit 0 of a pair of tokens is for the previous unit in
// the ring, and bit 1 for the next.
module wren_queue
  import wren_ops_isa::*;
(
    input  logic       clock,
    input  logic       reset,
    input  logic       push,
    input  code_t      pushed,
    output logic       full,
    output code_t      oldest,
    output logic       ready,
    input  logic       start,
    output logic       running,
    input  logic       idle,
    input  logic [1:0] received,
    output logic [1:0] sent
);
  localparam int BITS = $clog2(param_QUEUE);

  code_t slots[2**BITS];
  logic [BITS:0] pushes, pops;
  logic [1:0] awaited, missing;
  logic finishes;

  assign full = pushes - pops == (BITS + 1)'(param_QUEUE);
  assign oldest = slots[pops[BITS-1:0]];
  assign awaited = {head_get_await_next(oldest), head_get_await_previous(oldest)};
  assign ready = pushes != pops && !running && missing == '0;
  assign finishes = running && idle;
  assign sent = finishes ? {head_get_signal_next(oldest), head_get_signal_previous(oldest)} : '0;

  always_ff @(posedge clock) begin
    if (push) slots[pushes[BITS-1:0]] <= pushed;
    if (reset) begin
      {pushes, pops, running} <= '0;
    end else begin
      if (push) pushes <= pushes + 1'b1;
      if (finishes) pops <= pops + 1'b1;
      running <= start || (running && !idle);
    end
  end

  for (genvar side = 0; side < 2; side++) begin : tokens
    logic [23:0] count;  // enough for one from each instruction of a segment

    assign missing[side] = awaited[side] && count == '0;

    always_ff @(posedge clock) begin
      if (reset) count <= '0;
      else count <= count + 24'(received[side]) - 24'(start && awaited[side]);
    end
  end
endmodule
