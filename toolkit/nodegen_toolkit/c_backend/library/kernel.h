/* What every kernel uses, with vectors or without. */

#define MAYBE_UNUSED __attribute__((unused))
#define INLINE static inline __attribute__((always_inline, unused))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define INF __builtin_inff()

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long greatest(long a, long b) { return a > b ? a : b; }
INLINE long floor_quotient(long a, long positive) { return a / positive - (a % positive < 0); }
INLINE long parts(long whole, long part) { return (whole + part - 1) / part; }

/* One of the pieces of a parallel job. `worker` is below the job's thread count. */
typedef void task_fn(void *job, long task, long worker);

/* What a kernel gives when it fails. */
enum { NO_MEMORY = 1, OUT_OF_RANGE, EMPTY };

/* Declares a variable for one entry of the table of sizes. */
#define SIZE(number, table) \
  MAYBE_UNUSED const long size##number = ((const long *)(table))[number]
