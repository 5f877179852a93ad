/* What a Python process needs to call kernels: scratch memory for each thread, and rows of calls. */

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

#define HUGE_PAGE (2L << 20)

static pthread_key_t scratch_key;
static _Thread_local long scratch_bytes;

__attribute__((constructor)) static void create_key(void) { pthread_key_create(&scratch_key, free); }

/* Each thread keeps one block, which grows to the most that any kernel has asked for. */
void *scratch(void **arg, long bytes) {
  void *memory = pthread_getspecific(scratch_key);
  if (bytes <= scratch_bytes) return memory;
  free(memory);
#ifdef __SANITIZE_ADDRESS__
  /* The block has the exact size and is never reused, so that the sanitizer sees any overrun. */
  if (posix_memalign(&memory, 64, bytes)) memory = 0;
#else
  bytes = parts(bytes, HUGE_PAGE) * HUGE_PAGE;
  if (posix_memalign(&memory, HUGE_PAGE, bytes)) memory = 0;
  scratch_bytes = memory ? bytes : 0;
#ifdef MADV_HUGEPAGE
  madvise(memory, scratch_bytes, MADV_HUGEPAGE);
#endif
#endif
  pthread_setspecific(scratch_key, memory);
  return memory;
}

struct call {
  int (*kernel)(void **arg);
  void **arg;
};

/* Runs the calls from `index` on. Returns the index of the first that fails or has no kernel. */
int run_calls(const struct call *calls, int index) {
  while (calls[index].kernel && !calls[index].kernel(calls[index].arg)) index++;
  return index;
}
