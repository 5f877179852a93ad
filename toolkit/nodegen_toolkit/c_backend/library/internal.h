/* What the parts of the library share. */

#define HIDDEN __attribute__((visibility("hidden")))
#define TALLEST 8

/* The sums of a few rows and a few vectors of columns, which stay in registers. */
struct tile {
  const float *const *rows;
  const long *offsets;
  long runs, start, length, step;
  const float *b;
  long b_stride;
  float *c;
  long c_stride;
  long resume;       /* add to c instead of overwriting it */
  const char *ahead; /* memory to fetch meanwhile, `pace` bytes for each step */
  long pace;
};

typedef void tile_fn(struct tile *);

/* By vectors and rows, both less one. */
HIDDEN extern tile_fn *const tiles[WIDEST][TALLEST];

HIDDEN void parallel(task_fn *task, void *job, long count, long threads);
HIDDEN void *scratch(int slot, long bytes);
HIDDEN void pack_panel(const struct packing *, float *to, const float *from, long columns);
HIDDEN void multiply_panel(float *c, long c_stride, const float *a, long a_stride, long step,
                           long rows, const float *b, long k, long width, long columns);
HIDDEN int winograd(const struct winograd *, void **arg,
                    const float *input, const float *filter, const float *packed);
