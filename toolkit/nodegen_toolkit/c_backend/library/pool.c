/* The threads that share out a kernel's tasks. They start when they are first needed. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

/* How long an idle worker spins before it sleeps. It outlasts the gap between two kernels. */
#define SPIN_NANOSECONDS 400000

static struct pool {
  _Alignas(128) atomic_long epoch; /* odd while workers may join a job */
  task_fn *task;
  void *job;
  long threads;
  _Alignas(128) atomic_long inside; /* how many workers are in a job */
  _Alignas(128) atomic_long sleepers, taken; /* `taken` is 1 while a caller has the pool */
  atomic_long is_closing;
  long workers;
  pthread_t handles[MOST_THREADS];
  /* Each thread starts on a range of its own, so that it meets the same data from job to job. */
  struct { _Alignas(128) atomic_long next; long end; } ranges[MOST_THREADS];
} pool;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;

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

/* Runs the tasks of its own range, and then helps with the others. */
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
  for (long epoch = 0; !pool.is_closing;) {
    epoch = next_epoch(epoch);
    if (epoch % 2 == 0) continue;
    pool.inside++;
    /* A worker that comes late finds the job closed. Nobody has waited for it. */
    if (pool.epoch == epoch && (long)number < pool.threads) work((long)number);
    pool.inside--;
  }
  return 0;
}

static void start_epoch(long step) {
  pool.epoch += step;
  if (!pool.sleepers) return;
  pthread_mutex_lock(&lock);
  pthread_cond_broadcast(&wake);
  pthread_mutex_unlock(&lock);
}

/* The child of a fork has none of the workers. */
static void forget_workers(void) {
  __builtin_memset(&pool, 0, sizeof pool);
  pthread_mutex_init(&lock, 0);
  pthread_cond_init(&wake, 0);
}

/* Workers must not outlive their code, which `dlclose` unmaps. If a caller has the pool, the process
   is exiting under it. Otherwise the pool stays taken, so that any later caller works alone. */
static void stop_workers(void) {
  if (atomic_exchange(&pool.taken, 1)) return;
  pool.is_closing = 1;
  start_epoch(2);
  for (long i = 0; i < pool.workers; i++) pthread_join(pool.handles[i], 0);
}

/* This is no constructor, which would run even on a processor that a bundle refuses. A library's
   `atexit` functions also run when it is unloaded. */
static void watch_forks_and_exit(void) {
  static int is_watching;
  if (!is_watching) pthread_atfork(0, 0, forget_workers), atexit(stop_workers);
  is_watching = 1;
}

void parallel(task_fn *task, void *job, long count, long threads) {
  threads = least(threads, count);
  /* While another caller has the pool, this one works alone. */
  if (threads < 2 || atomic_exchange(&pool.taken, 1)) {
    for (long i = 0; i < count; i++) task(job, i, 0);
    return;
  }
  watch_forks_and_exit();
  for (; pool.workers < threads - 1; pool.workers++)
    if (pthread_create(pool.handles + pool.workers, 0, serve, (void *)(pool.workers + 1))) break;
  pool.task = task, pool.job = job, pool.threads = threads;
  for (long i = 0; i < threads; i++) {
    atomic_store_explicit(&pool.ranges[i].next, count * i / threads, memory_order_relaxed);
    pool.ranges[i].end = count * (i + 1) / threads;
  }
  start_epoch(1);
  work(0);
  pool.epoch++;
  for (long spins = 1; pool.inside; spins++) relax(spins);
  pool.taken = 0;
}
