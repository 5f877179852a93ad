/* What a generated program may call. It is handed a `struct library` when it is loaded. */

/* One of the pieces of a parallel job. `worker` is below the job's thread count. */
typedef void task_fn(void *job, long task, long worker);

/* Applies an epilogue to a tile of sums, and stores it at (row, column) of the result. */
typedef void finish_fn(void **arg, const float *tile, long stride,
                       long row, long rows, long column, long columns);

/* `count` matrices of k x n, to be laid out as panels of k x width that are padded with zeros. */
struct packing {
  long count, k, n, k_stride, n_stride, width;
};

/* `batches` products of m x k by k x n. A row of the left side is `runs` runs of `run` elements
   that are `step` apart, and start at `offsets`. This covers the windows of a convolution. */
struct product {
  struct packing right;
  long threads, batches, m, blocks;
  long runs, run, step;
  long runs_at_once, run_at_once;
  long batch_rows, batch_columns; /* how far a batch moves in the result */
  const long *offsets;
  long (*left_row)(void **arg, long batch, long row);
  long (*right_matrix)(void **arg, long batch);
  finish_fn *finish;
};

/* A 3 x 3 convolution that computes size x size outputs at once. */
struct winograd {
  long size, channels, outputs, width;
  long threads, blocks, images, in_height, in_width, out_height, out_width, top, left;
  finish_fn *finish;
};

/* Functions that give an int give 0, or 1 if there was no memory. */
struct library {
  void (*parallel)(task_fn *task, void *job, long count, long threads);
  /* Memory that belongs to the calling thread until it asks for the same slot again. */
  void *(*scratch)(int slot, long bytes);
  void (*pack)(const struct packing *, float *to, const float *from);
  /* c = a b on the calling thread, for a packed b. Rows of c are written in whole vectors. */
  void (*multiply)(const struct packing *, float *c, long c_stride,
                   const float *a, long a_stride, long step, long rows, const float *b);
  /* Packs `right` first if `packed` is null. */
  int (*product)(const struct product *, void **arg,
                 const float *left, const float *right, const float *packed);
  int (*winograd)(const struct winograd *, void **arg,
                  const float *input, const float *filter, const float *packed);
};

enum { PROGRAM_SLOT, LIBRARY_SLOT, SLOTS };

/* What a kernel gives when it fails. */
enum { NO_MEMORY = 1, OUT_OF_RANGE, EMPTY };

/* Declares a variable for one entry of the table of sizes. */
#define SIZE(number, table) \
  __attribute__((unused)) const long size##number = ((const long *)(table))[number]

/* Into how many blocks to cut the rows, if each makes `others` tasks, to keep all threads busy. */
INLINE long blocks_of(long rows, long most_rows, long others, long threads) {
  const long fewest = parts(rows, most_rows);
  for (long blocks = fewest; blocks <= greatest(fewest, rows / 12); blocks++)
    if (parts(blocks * others, threads) * threads * 100 <= blocks * others * 107) return blocks;
  return greatest(fewest, least(parts(threads, others), parts(rows, 6)));
}
