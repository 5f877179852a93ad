/* What runs kernels: the thread pool, each calling thread's scratch memory, and rows of calls. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>

/* Longer than the gap between two steps of a program, and short enough to go unnoticed after. */
#define SPIN_NANOSECONDS 400000
#define HUGE_PAGE (2L << 20)

static struct pool {
  _Alignas(128) atomic_long epoch; /* odd while workers may join a job */
  task_fn *task;
  void *job;
  long threads;
  _Alignas(128) atomic_long inside;
  _Alignas(128) atomic_long sleepers, taken;
  long workers;
  /* Each thread starts on a range of its own, so that it meets the same data from job to job. */
  struct { _Alignas(128) atomic_long next; long end; } ranges[MOST_THREADS];
} pool;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
static pthread_key_t scratch_key;

INLINE void relax(long spins) {
  if (spins % 256 == 0) sched_yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("yield");
#endif
}

static long now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

static void work(long worker) {
  for (long i = 0; i < pool.threads; i++) {
    long owner = (worker + i) % pool.threads, task;
    while ((task = pool.ranges[owner].next++) < pool.ranges[owner].end)
      pool.task(pool.job, task, worker);
  }
}

static long next_epoch(long seen) {
  long deadline = now() + SPIN_NANOSECONDS, epoch;
  for (long spins = 1; (epoch = pool.epoch) == seen; spins++) {
    relax(spins);
    if (spins % 64 == 0 && now() > deadline) {
      pthread_mutex_lock(&lock);
      pool.sleepers++;
      while (pool.epoch == seen) pthread_cond_wait(&wake, &lock);
      pool.sleepers--;
      pthread_mutex_unlock(&lock);
    }
  }
  return epoch;
}

static void *serve(void *number) {
  for (long epoch = 0;;) {
    epoch = next_epoch(epoch);
    if (epoch % 2 == 0) continue;
    pool.inside++;
    /* A worker that comes late finds the job closed. Nobody has waited for it. */
    if (pool.epoch == epoch && (long)number < pool.threads) work((long)number);
    pool.inside--;
  }
  return 0;
}

void parallel(task_fn *task, void *job, long count, long threads) {
  threads = least(threads, count);
  /* While another caller has the pool, this one works alone. */
  if (threads < 2 || atomic_exchange(&pool.taken, 1)) {
    for (long i = 0; i < count; i++) task(job, i, 0);
    return;
  }
  for (pthread_t thread; pool.workers < threads - 1; pool.workers++) {
    if (pthread_create(&thread, 0, serve, (void *)(pool.workers + 1))) break;
    pthread_detach(thread);
  }
  pool.task = task, pool.job = job, pool.threads = threads;
  for (long i = 0; i < threads; i++) {
    atomic_store_explicit(&pool.ranges[i].next, count * i / threads, memory_order_relaxed);
    pool.ranges[i].end = count * (i + 1) / threads;
  }
  pool.epoch++;
  if (pool.sleepers) {
    pthread_mutex_lock(&lock);
    pthread_cond_broadcast(&wake);
    pthread_mutex_unlock(&lock);
  }
  work(0);
  pool.epoch++;
  for (long spins = 1; pool.inside; spins++) relax(spins);
  pool.taken = 0;
}

struct slot {
  void *memory;
  long bytes;
};

void *scratch(int index, long bytes) {
  struct slot *slots = pthread_getspecific(scratch_key);
  if (!slots) {
    if (!(slots = calloc(SLOTS, sizeof *slots))) return 0;
    pthread_setspecific(scratch_key, slots);
  }
  struct slot *slot = slots + index;
  if (slot->bytes < bytes) {
    free(slot->memory);
    *slot = (struct slot){0};
#ifdef __SANITIZE_ADDRESS__
    /* Exact and never reused, so that any overrun shows. */
    return posix_memalign(&slot->memory, 64, bytes) ? 0 : slot->memory;
#endif
    bytes = parts(bytes, HUGE_PAGE) * HUGE_PAGE;
    if (posix_memalign(&slot->memory, HUGE_PAGE, bytes)) return 0;
#ifdef MADV_HUGEPAGE
    madvise(slot->memory, bytes, MADV_HUGEPAGE);
#endif
    slot->bytes = bytes;
  }
  return slot->memory;
}

static void free_scratch(void *slots) {
  for (int i = 0; i < SLOTS; i++) free(((struct slot *)slots)[i].memory);
  free(slots);
}

struct call {
  int (*kernel)(void **arg);
  void **arg;
};

/* Goes up to a call that fails or has no kernel, and gives its index. */
int run_calls(const struct call *calls, int index) {
  while (calls[index].kernel && !calls[index].kernel(calls[index].arg)) index++;
  return index;
}

/* The child of a fork has none of the workers. */
static void forget_workers(void) {
  __builtin_memset(&pool, 0, sizeof pool);
  pthread_mutex_init(&lock, 0);
  pthread_cond_init(&wake, 0);
}

__attribute__((constructor)) static void start(void) {
  pthread_key_create(&scratch_key, free_scratch);
  pthread_atfork(0, 0, forget_workers);
}
