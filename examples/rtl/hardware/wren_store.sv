// Runs the stores, a word of the bus a cycle, and SetScale. Its pipeline has four stages, which
// stand still together while the bus is not ready:
//   1. read the sums;
//   2. multiply them;
//   3. round, shift and clip the products;
//   4. write to the bus.
module wren_store
  import wren_ops_isa::*;
  import wren_types::*;
(
    input  logic         clock,
    input  logic         reset,
    input  code_t        code,
    input  logic         start,
    output logic         needs_bus,
    output logic         idle,
    output logic         read,
    output sum_address_t near,
    input  sums_t        sums,
    output logic         request_valid,
    input  logic         request_ready,
    output bus_address_t request_address,
    output levels_t      request_data
);
  kind_t kind;
  /* verilator lint_off UNUSED */
  transfer_t word;
  scaling_t scaling;
  turn_t turn;
  /* verilator lint_on UNUSED */
  registers_t registers;
  logic advance;

  assign kind = kind_of(code);
  assign word = code;
  assign scaling = code;
  assign needs_bus = kind == StoreLevels || kind == StoreSums;
  assign advance = !request_valid || request_ready;

  always_ff @(posedge clock) begin
    if (start && kind == SetScale) begin
      registers.gain <= scaling.multiplier;
      registers.places <= 8'(scaling.shift);
      registers.center <= scaling.zero;
      registers.floor <= scaling.least;
    end
  end

  // Stage 1

  bus_address_t far;

  assign read = advance && turn.active;

  wren_loops loops (
      .clock,
      .reset,
      .start  (start && needs_bus),
      .advance(read),
      .outers (count_t'(word.rows)),
      .middles(transfer_get_columns(word)),
      .inners (kind == StoreSums ? 4 : 1),
      .turn
  );
  wren_address #($bits(far)) far_address (
      .clock,
      .start,
      .advance(read),
      .ends_middle(turn.ends_middle),
      .ends_inner(1'b0),
      .first(transfer_get_far(word)),
      .outer_stride(bus_address_t'(transfer_get_stride(word))),
      .middle_stride('0),
      .inner_stride(LANES),
      .address(far)
  );

  always_ff @(posedge clock) begin
    if (start) near <= sum_address_t'(word.near);
    else if (read && turn.ends_inner) near <= near + 1'b1;
  end

  // Stages 2 to 4

  function automatic logic [7:0] level_of(logic signed [63:0] product);
    logic signed [63:0] half, level;
    half  = (64'd1 << registers.places) >> 1;
    level = ((product + half) >>> registers.places) + 64'($signed(registers.center));
    if (level > 127) return 8'd127;
    return level < 64'($signed(registers.floor)) ? registers.floor : level[7:0];
  endfunction

  logic has_sums, has_products;
  bus_address_t sums_far, products_far;
  logic [1:0] beat;
  levels_t [3:0] quarters;
  levels_t quarter;
  logic [LANES-1:0][63:0] products;

  assign quarters = sums;
  assign idle = !turn.active && !has_sums && !has_products && !request_valid;

  always_ff @(posedge clock) begin
    if (advance) begin
      {has_sums, has_products, request_valid} <= {turn.active, has_sums, has_products};
      {sums_far, products_far, request_address} <= {far, sums_far, products_far};
      beat <= turn.inner[1:0];
      quarter <= quarters[beat];
      for (int lane = 0; lane < LANES; lane++) begin
        products[lane] <= $signed(sums[lane]) * $signed(registers.gain);
        request_data[lane] <= kind == StoreSums ? quarter[lane] : level_of(products[lane]);
      end
    end
    if (reset) {has_sums, has_products, request_valid} <= '0;
  end
endmodule
