/* Classifies images with the bundle `digits`, with no operating system and no heap. Semihosting,
   which a debugger or an emulator provides, stands in for a sensor and a display. */

#include <string.h>

#include "digits.h"

extern char data_start[], data_end[], data_in_flash[], zeros_end[], stack_top[];

enum { OPEN = 1, WRITE = 5, READ = 6, EXIT = 0x18 };
enum { TO_READ = 1, TO_WRITE = 5 };
enum { FINISHED = 0x20026, FAILED = 0x20023 };
enum { UNTOUCHED = 0xa5 };

static long ask_host(long operation, const void *parameters) {
  register long result __asm__("r0") = operation;
  register const void *block __asm__("r1") = parameters;
  __asm__ volatile("bkpt 0xab" : "+r"(result) : "r"(block) : "memory");
  return result;
}

static long open_file(const char *path, long mode) {
  return ask_host(OPEN, (long[]){(long)path, mode, strlen(path)});
}

/* Whether all the bytes were read or written. */
static int transfer(long operation, long file, void *data, long bytes) {
  return ask_host(operation, (long[]){file, (long)data, bytes}) == 0;
}

static void fail(void) { ask_host(EXIT, (void *)FAILED); }

static _Alignas(DIGITS_ALIGNMENT) char memory[DIGITS_MEMORY_BYTES];
static float image[DIGITS_IN_IMAGES_SIZE / sizeof(float)];

static void classify_all(void) {
  const long images = open_file("images.bin", TO_READ), digits = open_file("digits.bin", TO_WRITE);
  int64_t digit;
  struct digits_arguments arguments = {.in_images = image, .out_digits = &digit};
  while (transfer(READ, images, image, sizeof image))
    if (digits_run(digits_weights, memory, &arguments) || !transfer(WRITE, digits, &digit, sizeof digit))
      fail();
}

void reset(void) {
  memcpy(data_start, data_in_flash, data_end - data_start);
  memset(data_end, 0, zeros_end - data_end);

  /* The stack leaves its mark on free memory, which tells afterwards how deep it went. */
  char *in_use, *deepest = zeros_end;
  __asm__("mov %0, sp" : "=r"(in_use));
  for (volatile char *byte = zeros_end; byte < in_use; byte++) *byte = UNTOUCHED;
  classify_all();
  while (*deepest == UNTOUCHED) deepest++;
  long stack_bytes = stack_top - deepest;
  transfer(WRITE, open_file("stack.bin", TO_WRITE), &stack_bytes, sizeof stack_bytes);
  ask_host(EXIT, (void *)FINISHED);
}

/* The first stack pointer, the entry point, and the handlers of NMI and of faults. */
__attribute__((section(".vectors"), used)) static void *const vectors[] = {stack_top, reset, fail, fail};
