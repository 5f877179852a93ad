// The device of specs/wren.yaml. After a reset it runs the code from its first instruction on.
//
// The code comes from a memory of its own, which answers in the next cycle. The bus moves a word
// when `valid` and `ready` are both set, and answers reads in their order.
module wren
  import wren_ops_isa::*;
  import wren_types::*;
(
    input  logic         clock,
    input  logic         reset,
    output logic         finished,         // Finish has run
    output logic         invalid,          // the next word of the code is no instruction
    output logic         stuck,            // all that is left waits for tokens
    output logic [23:0]  code_address,     // counts instructions
    input  code_t        code,
    output logic         request_valid,
    input  logic         request_ready,
    output logic         request_writes,
    output bus_address_t request_address,
    output levels_t      request_data,
    input  logic         answer_valid,
    output logic         answer_ready,
    input  levels_t      answer
);
  localparam int UNITS = 3;

  // Instructions go to the queues of their units in order, one a cycle.

  logic [UNITS-1:0] full, ready, start, running, idle;
  logic [1:0] sent[UNITS];
  code_t oldest[UNITS];
  logic [23:0] issued;
  logic has_code, valid, issues, has_issued_all;
  kind_t kind;
  unit_t unit;

  /* verilator lint_off PINCONNECTEMPTY */
  wren_ops_decoder decoder (.code, .kind, .unit, .length(), .valid);
  /* verilator lint_on PINCONNECTEMPTY */

  assign invalid = has_code && !has_issued_all && !valid;
  assign issues = has_code && !has_issued_all && valid && !full[unit];
  assign code_address = issued + 24'(issues);
  assign stuck = has_code && !issues && ready == '0 && running == '0 && !finished;

  always_ff @(posedge clock) begin
    if (reset) begin
      {issued, has_code, has_issued_all, finished} <= '0;
    end else begin
      issued   <= code_address;
      has_code <= 1'b1;
      if (issues && kind == Finish) has_issued_all <= 1'b1;
      if (running[unit_store] && kind_of(oldest[unit_store]) == Finish) finished <= 1'b1;
    end
  end

  for (genvar own = 0; own < UNITS; own++) begin : units
    wren_queue queue (
        .clock,
        .reset,
        .push(issues && unit == unit_t'(own)),
        .pushed(code),
        .full(full[own]),
        .oldest(oldest[own]),
        .ready(ready[own]),
        .start(start[own]),
        .running(running[own]),
        .idle(idle[own]),
        .received({sent[(own+1)%UNITS][0], sent[(own+UNITS-1)%UNITS][1]}),
        .sent(sent[own])
    );
  end

  // A load or a store has the bus from its start to its end. If both wait, they take turns.

  logic store_needs_bus, bus_is_free, stored_last, store_is_next, load_requests;
  bus_address_t load_address, store_address;

  assign bus_is_free = !running[unit_load] && !(running[unit_store] && store_needs_bus);
  assign store_is_next = ready[unit_store] && store_needs_bus && !(ready[unit_load] && stored_last);
  assign start[unit_load] = ready[unit_load] && bus_is_free && !store_is_next;
  assign start[unit_compute] = ready[unit_compute];
  assign start[unit_store] = store_needs_bus ? bus_is_free && store_is_next : ready[unit_store];
  assign request_valid = load_requests || request_writes;
  assign request_address = request_writes ? store_address : load_address;

  always_ff @(posedge clock) begin
    if (reset || start[unit_load]) stored_last <= 1'b0;
    else if (start[unit_store] && store_needs_bus) stored_last <= 1'b1;
  end

  // The units

  logic write_inputs, write_weights, write_biases, write_sums, store_reads;
  input_address_t load_near, source;
  weight_address_t constant;
  sum_address_t compute_reads_at, compute_writes_at, store_near;
  levels_t loaded_levels, levels;
  block_t loaded_block, block;
  sums_t loaded_biases, biases, old_sums, new_sums, stored_sums;

  wren_load load (
      .word(oldest[unit_load]),
      .start(start[unit_load]),
      .idle(idle[unit_load]),
      .request_valid(load_requests),
      .request_address(load_address),
      .near(load_near),
      .levels(loaded_levels),
      .block(loaded_block),
      .biases(loaded_biases),
      .*
  );
  wren_compute compute (
      .word(oldest[unit_compute]),
      .start(start[unit_compute]),
      .idle(idle[unit_compute]),
      .read_address(compute_reads_at),
      .read_sums(old_sums),
      .write(write_sums),
      .write_address(compute_writes_at),
      .write_sums(new_sums),
      .*
  );
  wren_store store (
      .code(oldest[unit_store]),
      .start(start[unit_store]),
      .idle(idle[unit_store]),
      .needs_bus(store_needs_bus),
      .read(store_reads),
      .near(store_near),
      .sums(stored_sums),
      .request_valid(request_writes),
      .request_address(store_address),
      .*
  );

  // The memories. Two units read the sums, so each has a copy and neither waits for a port.

  wren_ram #($bits(levels_t), param_INPUTS) input_memory (
      .clock,
      .write(write_inputs),
      .write_address(load_near),
      .write_data(loaded_levels),
      .read(running[unit_compute]),
      .read_address(source),
      .read_data(levels)
  );
  wren_ram #($bits(block_t), param_WEIGHTS) weight_memory (
      .clock,
      .write(write_weights),
      .write_address(weight_address_t'(load_near)),
      .write_data(loaded_block),
      .read(running[unit_compute]),
      .read_address(constant),
      .read_data(block)
  );
  wren_ram #($bits(sums_t), param_BIASES) bias_memory (
      .clock,
      .write(write_biases),
      .write_address(bias_address_t'(load_near)),
      .write_data(loaded_biases),
      .read(running[unit_compute]),
      .read_address(bias_address_t'(constant)),
      .read_data(biases)
  );
  wren_ram #($bits(sums_t), param_SUMS) sums_for_compute (
      .clock,
      .write(write_sums),
      .write_address(compute_writes_at),
      .write_data(new_sums),
      .read(running[unit_compute]),
      .read_address(compute_reads_at),
      .read_data(old_sums)
  );
  wren_ram #($bits(sums_t), param_SUMS) sums_for_store (
      .clock,
      .write(write_sums),
      .write_address(compute_writes_at),
      .write_data(new_sums),
      .read(store_reads),
      .read_address(store_near),
      .read_data(stored_sums)
  );
endmodule
