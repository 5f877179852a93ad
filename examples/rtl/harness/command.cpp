// `wren CODE HOST_IN HOST_OUT` runs one segment, as `nodegen test --device` asks, and prints its
// cycles.
#include <cinttypes>
#include <cstdio>
#include <cstdlib>
#include <vector>

#include "segment.h"

namespace {

[[noreturn]] void fail_on(const char *path) {
    std::perror(path);
    std::exit(2);
}

std::vector<uint8_t> read_file(const char *path) {
    std::FILE *file = std::fopen(path, "rb");
    if (!file) fail_on(path);
    std::vector<uint8_t> bytes;
    uint8_t part[1 << 16];
    while (size_t count = std::fread(part, 1, sizeof part, file))
        bytes.insert(bytes.end(), part, part + count);
    if (std::ferror(file) || std::fclose(file)) fail_on(path);
    return bytes;
}

void write_file(const char *path, const std::vector<uint8_t> &bytes) {
    std::FILE *file = std::fopen(path, "wb");
    if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file) != bytes.size()) fail_on(path);
    if (std::fclose(file)) fail_on(path);
}

}  // namespace

int main(int count, char **words) {
    if (count != 4) {
        std::fprintf(stderr, "usage: wren CODE HOST_IN HOST_OUT\n");
        return 2;
    }
    std::vector<uint8_t> code = read_file(words[1]), memory = read_file(words[2]);
    const Outcome outcome = run_segment(code.data(), code.size(), memory.data(), memory.size(), 0);
    if (outcome.problem) {
        std::fprintf(stderr, "in cycle %" PRIu64 ", %s\n", outcome.cycles, outcome.problem);
        return 1;
    }
    write_file(words[3], memory);
    std::printf("%" PRIu64 " cycles\n", outcome.cycles);
    return 0;
}
