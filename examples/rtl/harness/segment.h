// Runs the hardware under Verilator, with a model of the host's memory on its bus.
#pragma once

#include <cstddef>
#include <cstdint>

struct Outcome {
    const char *problem;  // null if the segment has finished
    uint64_t cycles;      // of the clock, from the end of the reset
};

// Runs one segment of `code` on `memory`, which the device sees from `address` on.
//
// The memory takes a request in each cycle, and answers a read after the spec's LATENCY. If the
// environment has WREN_BUSY, it refuses requests and holds back answers in so many percent of the
// cycles, as if it had other users.
Outcome run_segment(const uint8_t *code, size_t code_bytes, uint8_t *memory, size_t memory_bytes,
                    uint64_t address);
