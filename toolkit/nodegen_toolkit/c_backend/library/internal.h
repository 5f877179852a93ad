/* What the parts of the library share. */

#define HIDDEN __attribute__((visibility("hidden")))
#define TALLEST 8

/* The sums of a few rows and a few vectors of columns, which stay in registers. A sum has four
   bytes. Distances on the left and the right are in bytes, and `length` counts steps. */
struct tile {
  const char *const *rows;
  const long *offsets;
  long runs, start, length, step;
  const char *b;
  long b_stride;
  float *c;
  long width, c_stride;
  long resume;       /* add to c instead of overwriting it */
  const char *ahead; /* memory to fetch meanwhile, `pace` bytes for each step */
  long pace;
};

typedef void tile_fn(struct tile *);

struct factors {
  long group;                    /* how many terms of a sum one step adds */
  long step_bytes, header_bytes; /* what a step, and the start of a run, take for each column */
  long tallest[2];               /* the most rows of a narrow tile, and of the widest */
  tile_fn *tiles[WIDEST][TALLEST]; /* by vectors and rows, both less one */
  /* Lays out `columns` columns of a matrix from `column` on, which starts at element `first`. */
  void (*pack_panel)(const struct packing *, void *to, const struct weights *, long first,
                     long column, long columns);
  /* Writes what the tile reads of the right side as floats. */
  void (*widen)(const struct tile *, float *to, long vectors);
};

HIDDEN void parallel(task_fn *task, void *job, long count, long threads);
HIDDEN void *scratch(void **arg, long bytes);
HIDDEN void multiply_panel(const struct factors *, float *c, long c_stride, const float *a,
                           long a_stride, long step, long rows, const float *b, long k, long width,
                           long columns);
HIDDEN int winograd(const struct winograd *, void **arg,
                    const float *input, const float *filter, const float *packed);
