// Runs the loads. One set of loops asks the bus for words, and runs ahead of another that gathers
// the answers into entries and puts the pads between them.
module wren_load
  import wren_ops_isa::*;
  import wren_types::*;
(
    input  logic           clock,
    input  logic           reset,
    input  transfer_t      word,
    input  logic           start,
    output logic           idle,
    output logic           request_valid,
    input  logic           request_ready,
    output bus_address_t   request_address,
    input  logic           answer_valid,
    output logic           answer_ready,
    input  levels_t        answer,
    output logic           write_inputs,
    output logic           write_weights,
    output logic           write_biases,
    output input_address_t near,
    output levels_t        levels,
    output block_t         block,
    output sums_t          biases
);
  kind_t kind;
  count_t rows, columns, beats;  // an entry takes `beats` words of the bus
  count_t top, bottom, left, right;

  assign kind = kind_of(word);
  assign rows = count_t'(word.rows);
  assign columns = transfer_get_columns(word);
  assign beats = kind == LoadWeights ? count_t'(LANES) : kind == LoadBiases ? 4 : 1;
  assign top = kind == LoadInputs ? count_t'(word.top) : '0;
  assign bottom = kind == LoadInputs ? count_t'(word.bottom) : '0;
  assign left = kind == LoadInputs ? count_t'(word.left) : '0;
  assign right = kind == LoadInputs ? count_t'(word.right) : '0;

  // Requests

  /* verilator lint_off UNUSED */
  turn_t asked, written;
  /* verilator lint_on UNUSED */
  logic asks;

  assign request_valid = asked.active;
  assign asks = request_valid && request_ready;

  wren_loops request_loops (
      .clock,
      .reset,
      .start,
      .advance(asks),
      .outers(rows),
      .middles(columns),
      .inners(beats),
      .turn(asked)
  );
  wren_address #($bits(bus_address_t)) far (
      .clock,
      .start,
      .advance(asks),
      .ends_middle(asked.ends_middle),
      .ends_inner(1'b0),
      .first(transfer_get_far(word)),
      .outer_stride(bus_address_t'(transfer_get_stride(word))),
      .middle_stride('0),
      .inner_stride(LANES),
      .address(request_address)
  );

  // Answers

  logic in_rows, in_columns, advance, writes;
  levels_t [LANES-2:0] earlier;  // the latest answers, of which the last is at the top

  assign in_rows = written.outer >= top && written.outer < top + rows;
  assign in_columns = written.middle >= left && written.middle < left + columns;
  assign answer_ready = written.active && in_rows && in_columns;
  assign advance = answer_ready ? answer_valid : written.active;
  assign writes = advance && written.ends_inner;
  assign idle = !written.active;

  wren_loops answer_loops (
      .clock,
      .reset,
      .start,
      .advance,
      .outers(top + rows + bottom),
      .middles(left + columns + right),
      .inners(beats),
      .turn(written)
  );

  assign write_inputs = writes && kind == LoadInputs;
  assign write_weights = writes && kind == LoadWeights;
  assign write_biases = writes && kind == LoadBiases;
  assign levels = answer_ready ? answer : {LANES{word.fill}};
  assign block = {answer, earlier};
  assign biases = block[LANES-1-:4];

  always_ff @(posedge clock) begin
    if (advance) earlier <= block[LANES-1:1];
    if (start) near <= word.near;
    else if (writes) near <= near + 1'b1;
  end
endmodule
