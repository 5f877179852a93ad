/* The threads that share out a kernel's tasks. They start when they are first needed. */

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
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
  long workers;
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

/* The child of a fork has none of the workers. */
static void forget_workers(void) {
  __builtin_memset(&pool, 0, sizeof pool);
  pthread_mutex_init(&lock, 0);
  pthread_cond_init(&wake, 0);
}

__attribute__((constructor)) static void watch_forks(void) { pthread_atfork(0, 0, forget_workers); }
