#include "segment.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <random>

#include "Vwren.h"
#include "isa.h"

namespace {

using Word = uint64_t;
static_assert(sizeof(Word) == wren_ops_param_LANES, "a word of the bus has a byte for each lane");

constexpr size_t INSTRUCTION_BYTES = wren_ops_format_head_bytes;
constexpr size_t MOST_OPEN_READS = wren_ops_param_LATENCY + 4;

struct Answer {
    uint64_t due;
    Word word;
};

int busy_percent() {
    const char *text = std::getenv("WREN_BUSY");
    return text ? std::clamp(std::atoi(text), 0, 99) : 0;
}

void rise(Vwren &device) {
    device.clock = 1;
    device.eval();
    device.clock = 0;
}

}  // namespace

Outcome run_segment(const uint8_t *code, size_t code_bytes, uint8_t *memory, size_t memory_bytes,
                    uint64_t address) {
    // All state starts as noise, so whatever lacks a reset shows.
    VerilatedContext context;
    context.randReset(2);
    context.randSeed(1);
    Vwren device{&context};
    device.clock = 0;
    device.reset = 1;
    device.eval();
    rise(device);
    device.reset = 0;

    std::deque<Answer> answers;
    std::minstd_rand random;
    const unsigned busy = busy_percent();
    bool is_answering = false;
    for (uint64_t cycle = 0;; cycle++) {
        is_answering |= !answers.empty() && answers.front().due <= cycle && random() % 100 >= busy;
        device.request_ready = answers.size() < MOST_OPEN_READS && random() % 100 >= busy;
        device.answer_valid = is_answering;
        device.answer = is_answering ? answers.front().word : random();
        device.eval();
        if (device.finished) return {nullptr, cycle};
        if (device.invalid) return {"the code has an invalid instruction, or no Finish", cycle};
        if (device.stuck) return {"the units wait for tokens that never come", cycle};

        if (is_answering && device.answer_ready) {
            answers.pop_front();
            is_answering = false;
        }
        if (device.request_valid && device.request_ready) {
            const uint64_t offset = device.request_address - address;
            if (offset > memory_bytes || memory_bytes - offset < sizeof(Word))
                return {"the device reaches outside the shared memory", cycle};
            if (device.request_writes) {
                std::memcpy(memory + offset, &device.request_data, sizeof(Word));
            } else {
                answers.push_back({cycle + wren_ops_param_LATENCY, 0});
                std::memcpy(&answers.back().word, memory + offset, sizeof(Word));
            }
        }

        // Past its end the code is zeros, which are no instruction.
        const size_t fetched = device.code_address * INSTRUCTION_BYTES;
        rise(device);
        std::memset(device.code.data(), 0, INSTRUCTION_BYTES);
        if (fetched + INSTRUCTION_BYTES <= code_bytes)
            std::memcpy(device.code.data(), code + fetched, INSTRUCTION_BYTES);
    }
}
