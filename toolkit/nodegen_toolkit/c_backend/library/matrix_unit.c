/* Intel's AMX, which multiplies bytes or pairs of bfloat16 sixteen rows and sixteen steps at once.
   It reads the same panels as the tiles of vectors. Registers 0 to 3 hold sums, 4 and 5 rows of
   the left side, and 6 and 7 columns of the right. */

/* Rows that are an odd number of cache lines apart spread over the cache. */
INLINE long gathered_stride(const struct product *p) { return (parts(p->runs * p->run, 16) | 1) * 64; }

#if MATRIX_UNIT
#define SIDE 16

/* Linux gives a process the unit on request, and may refuse. */
static int may_use_matrix_unit(void) {
  enum { ARCH_PRCTL = 158, REQUEST_PERMISSION = 0x1023, TILE_DATA = 18, NOT_ASKED = 1 };
  static _Atomic long answer = NOT_ASKED;
  if (answer == NOT_ASKED) {
    long status = ARCH_PRCTL;
    __asm__ volatile("syscall" : "+a"(status) : "D"((long)REQUEST_PERMISSION), "S"((long)TILE_DATA)
                     : "rcx", "r11", "memory");
    answer = status;
  }
  return answer == 0;
}

INLINE void start_matrix_unit(void) {
  static const struct {
    char palette, reserved[15];
    short row_bytes[16];
    char rows[16];
  } shapes = {1, {0}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  __asm__ volatile("ldtilecfg %0" : : "m"(shapes));
}

INLINE void stop_matrix_unit(void) { __asm__ volatile("tilerelease"); }

/* The left side has rows of `stride` bytes, which end in zeros. The last steps of the right side
   are read from `tail`, where zeros follow them too. */
struct matrices {
  const char *left, *right, *tail;
  long stride, steps, width;
  const char *ahead; /* memory to fetch meanwhile, `pace` cache lines for each sixteen steps */
  long pace;
};

#define LOAD_MATRIX(number, from, stride) \
  __asm__ volatile("tileloadd (%0,%1,1), %%tmm" #number : : "r"(from), "r"(stride) : "memory")
#define STORE_MATRIX(number, to, stride) \
  __asm__ volatile("tilestored %%tmm" #number ", (%0,%1,1)" : : "r"(to), "r"(stride) : "memory")
#define MULTIPLY_MATRICES(sums, left, right) do { \
    if (is_rounded) __asm__ volatile("tdpbf16ps %tmm" #right ", %tmm" #left ", %tmm" #sums); \
    else __asm__ volatile("tdpbusd %tmm" #right ", %tmm" #left ", %tmm" #sums); \
  } while (0)

/* Sixteen rows and columns of the sums, or twice as many of either. */
INLINE void matrix_tile(struct matrices *m, float *sums, long column,
                        const int is_tall, const int is_wide, const int is_rounded) {
  const long stride = m->stride, line = 4 * m->width, steps = m->steps, pace = m->pace;
  const char *ahead = m->ahead;
  __asm__ volatile("tilezero %tmm0; tilezero %tmm1; tilezero %tmm2; tilezero %tmm3");
  for (long step = 0; step < steps; step += SIDE) {
    const char *left = m->left + 4 * step;
    const char *right = (step + SIDE > steps ? m->tail : m->right + step * line) + 4 * column;
    LOAD_MATRIX(4, left, stride);
    LOAD_MATRIX(6, right, line);
    MULTIPLY_MATRICES(0, 4, 6);
    if (is_wide) LOAD_MATRIX(7, right + 4 * SIDE, line);
    if (is_wide) MULTIPLY_MATRICES(1, 4, 7);
    if (is_tall) LOAD_MATRIX(5, left + SIDE * stride, stride);
    if (is_tall) MULTIPLY_MATRICES(2, 5, 6);
    if (is_tall && is_wide) MULTIPLY_MATRICES(3, 5, 7);
    for (long i = 0; i < pace; i++, ahead += 64) __builtin_prefetch(ahead, 0, 2);
  }
  m->ahead = ahead;
  float *upper = sums + column, *lower = upper + SIDE * m->width;
  STORE_MATRIX(0, upper, line);
  if (is_wide) STORE_MATRIX(1, upper + SIDE, line);
  if (is_tall) STORE_MATRIX(2, lower, line);
  if (is_tall && is_wide) STORE_MATRIX(3, lower + SIDE, line);
}

INLINE void matrix_rows(struct matrices *m, float *sums, long rows, long columns, const int is_rounded) {
  for (long column = 0; column < columns; column += 2 * SIDE) {
    const int is_tall = rows > SIDE, is_wide = columns - column > SIDE;
    if (is_tall && is_wide) matrix_tile(m, sums, column, 1, 1, is_rounded);
    else if (is_tall) matrix_tile(m, sums, column, 1, 0, is_rounded);
    else if (is_wide) matrix_tile(m, sums, column, 0, 1, is_rounded);
    else matrix_tile(m, sums, column, 0, 0, is_rounded);
  }
}

/* The unit takes rows that are equally far apart, so each is copied with its runs end to end. */
INLINE void gather_rows(const struct product *p, char *to, const char *const *starts,
                        const long *offsets, long rows) {
  const long run_bytes = 4 * p->run, stride = gathered_stride(p), last = (p->runs * run_bytes - 1) / 64 * 64;
  for (long row = 0; row < rows; row++, to += stride) {
    store((float *)(to + last), splat(0));
    for (long run = 0; run < p->runs; run++) {
      const float *from = (const float *)(starts[row] + offsets[run]);
      float *words = (float *)(to + run * run_bytes);
      ALONG(p->run, store_some(words + at, load_some(from + at, n), n));
    }
  }
}

/* Multiplies gathered rows by a panel, and finishes the sums. */
static void on_matrix_unit(const struct product *p, void **arg, const char *left, const char *panel,
                           long row, long rows, long column, long columns) {
  _Alignas(64) char tail[SIDE * WIDEST * 64];
  _Alignas(64) float sums[2 * SIDE * WIDEST * LANES];
  const long steps = p->runs * p->run, width = p->right.width, line = 4 * width;
  const long turns = parts(rows, 2 * SIDE) * parts(columns, 2 * SIDE), over = steps % SIDE;
  struct matrices m = {
    left, panel, tail, gathered_stride(p), steps, width, panel + p->right.panel_bytes, parts(width, turns),
  };
  if (over) {
    copy(tail, panel + (steps - over) * line, over * line);
    fill(tail + over * line, 0, (SIDE - over) * line);
  }
  start_matrix_unit();
  for (long done = 0; done < rows; done += 2 * SIDE, m.left += 2 * SIDE * m.stride) {
    if (p->is_rounded) matrix_rows(&m, sums, rows - done, columns, 1);
    else matrix_rows(&m, sums, rows - done, columns, 0);
    p->finish(arg, sums, width, row + done, least(rows - done, 2 * SIDE), column, columns);
  }
  stop_matrix_unit();
}
#else
#define may_use_matrix_unit() 0
#define gather_rows(...) (void)0
#define on_matrix_unit(...) (void)0
#endif
