// Runs AddBias, Multiply and Maximum, a term a cycle, in a pipeline of three stages:
//   1. read the operands;
//   2. work out the term, and read the sums that it goes to;
//   3. combine the two, and write the sums.
module wren_compute
  import wren_ops_isa::*;
  import wren_types::*;
(
    input  logic            clock,
    input  logic            reset,
    input  nest_t           word,
    input  logic            start,
    output logic            idle,
    output input_address_t  source,
    input  levels_t         levels,
    output weight_address_t constant,
    input  block_t          block,
    input  sums_t           biases,
    output sum_address_t    read_address,
    input  sums_t           read_sums,
    output logic            write,
    output sum_address_t    write_address,
    output sums_t           write_sums
);
  kind_t kind;

  assign kind = kind_of(word);

  // Stage 1

  /* verilator lint_off UNUSED */
  turn_t turn;
  /* verilator lint_on UNUSED */
  logic advance, ends_middle, ends_inner;
  sum_address_t dest;

  assign {advance, ends_middle, ends_inner} = {turn.active, turn.ends_middle, turn.ends_inner};

  wren_loops loops (
      .outers (count_t'(word.rows)),
      .middles(count_t'(nest_get_columns(word))),
      .inners (count_t'(nest_get_terms(word))),
      .*
  );
  wren_address #($bits(source)) source_address (
      .first(word.source),
      .outer_stride(word.source_row),
      .middle_stride(word.source_column),
      .inner_stride(word.source_term),
      .address(source),
      .*
  );
  wren_address #($bits(constant)) constant_address (
      .first(word.constant),
      .outer_stride('0),
      .middle_stride(word.constant_column),
      .inner_stride(1),
      .address(constant),
      .*
  );
  wren_address #($bits(dest)) dest_address (
      .first(word.dest),
      .outer_stride(word.dest_row),
      .middle_stride(word.dest_column),
      .inner_stride('0),
      .address(dest),
      .*
  );

  // Stage 2

  logic has_operands, operands_replace;
  sums_t next_term;

  always_ff @(posedge clock) begin
    has_operands <= advance && !reset;
    operands_replace <= turn.inner == '0 && !word.accumulate;
    read_address <= dest;
  end

  function automatic logic [31:0] dot(levels_t weights, levels_t inputs, logic signed [7:0] zero);
    logic signed [ 8:0] centered;
    logic signed [16:0] product;
    dot = '0;
    for (int lane = 0; lane < LANES; lane++) begin
      centered = 9'($signed(inputs[lane])) - 9'(zero);
      product = $signed(weights[lane]) * centered;
      dot += 32'(product);
    end
  endfunction

  always_comb begin
    for (int lane = 0; lane < LANES; lane++) begin
      case (kind)
        Multiply: next_term[lane] = dot(block[lane], levels, word.zero);
        Maximum:  next_term[lane] = 32'($signed(levels[lane]));
        default:  next_term[lane] = biases[lane];
      endcase
    end
  end

  // Stage 3

  logic replaces, is_stale;
  sums_t term, last_written, sums;

  always_ff @(posedge clock) begin
    write <= has_operands && !reset;
    write_address <= read_address;
    replaces <= operands_replace;
    term <= next_term;
    // A read in the cycle of a write to the same entry has missed it.
    is_stale <= write && write_address == read_address;
    last_written <= write_sums;
  end

  assign sums = is_stale ? last_written : read_sums;
  assign idle = !advance && !has_operands;

  for (genvar lane = 0; lane < LANES; lane++) begin : lanes
    logic is_greater;

    assign is_greater = $signed(term[lane]) > $signed(sums[lane]);

    always_comb begin
      if (replaces) write_sums[lane] = term[lane];
      else if (kind == Maximum) write_sums[lane] = is_greater ? term[lane] : sums[lane];
      else write_sums[lane] = sums[lane] + term[lane];
    end
  end
endmodule
