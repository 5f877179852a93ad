// The driver of a bundle named `net`. It runs each segment on the hardware, and prints its cycles.
#include <cinttypes>
#include <cstdio>

#include "net.h"
#include "segment.h"

int net_run_segment(net_device *device, const net_segment *segment) {
    uint8_t *const memory = static_cast<uint8_t *>(device->memory);
    const Outcome outcome = run_segment(memory + segment->offset, segment->bytes, memory,
                                        NET_DEVICE_BYTES, device->address);
    if (outcome.problem) {
        std::snprintf(device->fault, sizeof device->fault, "%s", outcome.problem);
        return 1;
    }
    std::printf("%" PRIu64 " cycles\n", outcome.cycles);
    return 0;
}
