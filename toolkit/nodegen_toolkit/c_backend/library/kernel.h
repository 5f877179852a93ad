/* What every kernel uses, with vectors or without. */

/* One template serves all shapes and types. For some, a variable goes unused, such as an index whose
   stride is zero, or a comparison is always false, such as an integer's test for NaN. */
#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#ifdef __clang__
/* It also keeps some of the loops that it is asked to unroll. */
#pragma clang diagnostic ignored "-Wpass-failed"
#endif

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

/* What a kernel returns in place of 0. EMPTY says that an operand has no elements in this run. */
enum { NO_MEMORY = 1, OUT_OF_RANGE, EMPTY };

/* Declares a variable for one entry of the table of sizes. */
#define SIZE(number, table) const long size##number = ((const long *)(table))[number]
