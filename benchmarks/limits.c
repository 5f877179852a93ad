/* Loops that do nothing but multiply in registers, or read. Each gives how much it did. */

#if defined(__AVX512F__)
#define BYTES 64
#elif defined(__AVX__)
#define BYTES 32
#else
#define BYTES 16
#endif
typedef float vec __attribute__((vector_size(BYTES)));
#define CHAINS 12
#define EACH_CHAIN _Pragma("GCC unroll 12") for (int i = 0; i < CHAINS; i++)

#define PEAK(name, terms_in_a_lane, statement) \
  double name(long rounds) { \
    volatile vec given = {0}; \
    vec sums[CHAINS], a = given, b = given; \
    EACH_CHAIN sums[i] = given; \
    for (long round = 0; round < rounds; round++) \
      EACH_CHAIN statement; \
    EACH_CHAIN given = sums[i]; \
    return (double)rounds * CHAINS * BYTES / 4 * terms_in_a_lane; \
  }
#define X86(instruction) __asm__ volatile(instruction " %2, %1, %0" : "+v"(sums[i]) : "v"(a), "v"(b))

PEAK(float32, 1, sums[i] = sums[i] * a + b)
#ifdef __AMX_INT8__
#include <sys/syscall.h>
#include <unistd.h>
#define MATRIX_PEAK(name, terms_in_a_lane, instruction) \
  double name(long rounds) { \
    static const char shapes[64] = {1, [16] = 64, 0, 64, 0, 64, 0, 64, 0, 64, 0, 64, [48] = 16, 16, 16, 16, 16, 16}; \
    if (syscall(SYS_arch_prctl, 0x1023, 18)) return 0; \
    __asm__ volatile("ldtilecfg %0" : : "m"(shapes)); \
    for (long round = 0; round < rounds / 8; round++) \
      __asm__ volatile(".irp sums, 0, 1, 2, 3\n" instruction " %tmm5, %tmm4, %tmm\\sums\n.endr"); \
    __asm__ volatile("tilerelease"); \
    return (double)(rounds / 8) * 4 * 16 * 16 * 16 * terms_in_a_lane; \
  }
MATRIX_PEAK(bfloat16, 2, "tdpbf16ps")
MATRIX_PEAK(int8, 4, "tdpbusd")
#else
#ifdef __AVX512BF16__
PEAK(bfloat16, 2, X86("vdpbf16ps"))
#endif
#ifdef __AVX512VNNI__
PEAK(int8, 4, X86("vpdpbusd"))
#endif
#endif

double read_all(const vec *memory, long bytes) {
  vec sums[4] = {0};
  const long quarter = bytes / BYTES / 4;
  for (long at = 0; at < quarter; at++)
    _Pragma("GCC unroll 4") for (int i = 0; i < 4; i++) sums[i] += memory[i * quarter + at];
  volatile vec kept __attribute__((unused)) = sums[0] + sums[1] + sums[2] + sums[3];
  return bytes;
}
