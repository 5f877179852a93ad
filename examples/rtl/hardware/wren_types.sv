// The types that the modules share. All sizes come from the spec, by way of isa.sv.
package wren_types;
  import wren_ops_isa::*;

  localparam int LANES = param_LANES;

  typedef logic [LANES-1:0][7:0] levels_t;  // an entry of `inputs`, and a word of the bus
  typedef levels_t [LANES-1:0] block_t;  // an entry of `weights`
  typedef logic [LANES-1:0][31:0] sums_t;  // an entry of `sums` or of `biases`

  typedef logic [$clog2(param_INPUTS)-1:0] input_address_t;
  typedef logic [$clog2(param_WEIGHTS)-1:0] weight_address_t;
  typedef logic [$clog2(param_BIASES)-1:0] bias_address_t;
  typedef logic [$clog2(param_SUMS)-1:0] sum_address_t;
  typedef logic [31:0] bus_address_t;

  typedef logic [10:0] count_t;  // the turns of a loop, with those for pads

  // Where three nested loops stand.
  typedef struct packed {
    logic   active;
    count_t outer;
    count_t middle;
    count_t inner;
    logic   ends_middle;
    logic   ends_inner;
  } turn_t;
endpackage
