/* What a generated program may call. It is handed a `struct library` when it is loaded.

   The words of products:
   - A panel is `width` columns of the right side, packed in the order in which they are read.
   - A tile is a few rows by a few vectors of sums, which stay in registers.
   - A step adds one word of the left side to each sum: one term, or a few narrow ones.
   - A run is a row's steps that are evenly spaced in memory, such as one line of a window.
   - A stretch is as many steps as a tile takes before the next tile has its turn.
   - Levels are quantized weights. */

/* Applies an epilogue to a tile of sums, and stores it at (row, column) of the result. */
typedef void finish_fn(void **arg, const void *tile, long stride,
                       long row, long rows, long column, long columns);

/* The tiles and the packing for one pair of element types. Each is a library of its own. */
struct factors;

/* `count` matrices of k x n, of which `abreast` lie side by side, to be laid out as panels of
   `width` columns that are padded with zeros. Each `run` rows are padded to whole steps of a tile.
   An element has `bits` bits, and levels have a scale and a zero point for each `block` rows. */
struct packing {
  long count, k, n, k_stride, n_stride, abreast, width;
  long run, panel_bytes, bits, is_signed, block;
};

/* What is packed. Only levels have the last two, as [n, blocks]. */
struct weights {
  const void *elements;
  const float *scales;
  const unsigned char *zeros;
};

/* `batches` products of m x k by k x n. A row of the left side is `runs` runs of `run` steps that
   are `step` bytes apart. This covers the windows of a convolution. */
struct product {
  const struct factors *factors, *widened; /* if not null, many rows use the second on widened levels */
  struct packing right;
  long reads_in_place; /* the right side needs no packing */
  long threads, batches, m, blocks;
  long runs, run, step;
  long runs_at_once, run_at_once; /* a stretch has so many runs, and so many steps of each */
  long is_rounded; /* the sums are floats, and not integers */
  long suits_matrix_unit;
  long abreast; /* how many batches lie side by side in the result */
  long (*left_row)(void **arg, long batch, long row); /* this offset and the next are in bytes */
  long (*left_run)(void **arg, long run);
  long (*right_matrix)(void **arg, long batch);
  finish_fn *finish;
  char *scratch;
  long scratch_bytes;
};

/* A 3 x 3 convolution of float32 that computes size x size outputs at once. Its `factors` are
   float32, or pairs of bfloat16 for a size of 2. */
struct winograd {
  long size, channels, outputs, width;
  const struct factors *factors;
  long threads, blocks, images, in_height, in_width, out_height, out_width, top, left;
  finish_fn *finish;
  float *scratch;
  long scratch_bytes;
};

/* Functions that give an int give 0, or NO_MEMORY. */
struct library {
  void (*parallel)(task_fn *task, void *job, long count, long threads);
  /* Memory for the kernel that was called with `arg`, until it returns. A kernel may ask only once. */
  void *(*scratch)(void **arg, long bytes);
  /* These two are for float32, and work on the calling thread. The second is c = a b for a packed
     b, and writes the rows of c in whole vectors. */
  void (*pack)(const struct factors *, const struct packing *, float *to, const float *from);
  void (*multiply)(const struct factors *, const struct packing *, float *c, long c_stride,
                   const float *a, long a_stride, long step, long rows, const float *b);
  /* These two pack the right side first if `packed` is null. */
  int (*product)(const struct product *, void **arg,
                 const void *left, const struct weights *right, const void *packed);
  int (*winograd)(const struct winograd *, void **arg,
                  const float *input, const float *filter, const float *packed);
};

/* Into how many blocks to cut the rows, if each makes `others` tasks, to keep all threads busy. */
INLINE long blocks_of(long rows, long most_rows, long others, long threads) {
  const long fewest = parts(rows, most_rows);
  for (long blocks = fewest; blocks <= greatest(fewest, rows / 12); blocks++)
    if (parts(blocks * others, threads) * threads * 100 <= blocks * others * 107) return blocks;
  return greatest(fewest, least(parts(threads, others), parts(rows, 6)));
}
