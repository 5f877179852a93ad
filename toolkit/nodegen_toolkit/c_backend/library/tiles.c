/* The innermost loop of every matrix product, once for each size of tile. */

INLINE void tile(struct tile *t, const int height, const int vectors) {
  vec sums[TALLEST][WIDEST];
  const float *rows[TALLEST];
  UNROLL for (int i = 0; i < height; i++) {
    rows[i] = t->rows[i] + t->start;
    UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = splat(0);
  }
  const float *b = t->b;
  const char *ahead = t->ahead;
  const long step = t->step, b_stride = t->b_stride, pace = t->pace;
  long run = 0;
  do {
    long k = t->offsets[run];
    const long end = k + t->length * step;
    do {
      vec right[WIDEST];
      UNROLL for (int j = 0; j < vectors; j++) right[j] = load(b + j * LANES);
      __builtin_prefetch(ahead, 0, 2);
      UNROLL for (int i = 0; i < height; i++) {
        vec left = splat(rows[i][k]);
        UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += left * right[j];
      }
      b += b_stride, ahead += pace, k += step;
    } while (k != end);
  } while (++run < t->runs);
  t->ahead = ahead;
  float *c = t->c;
  const long c_stride = t->c_stride;
  /* Each stretch is summed from zero and added whole, so that a long sum does not drift. */
  if (t->resume) {
    UNROLL for (int i = 0; i < height; i++)
      UNROLL for (int j = 0; j < vectors; j++) sums[i][j] += load(c + i * c_stride + j * LANES);
  }
  UNROLL for (int i = 0; i < height; i++)
    UNROLL for (int j = 0; j < vectors; j++) store(c + i * c_stride + j * LANES, sums[i][j]);
}

#define UP_TO_6(f, v) f(1, v) f(2, v) f(3, v) f(4, v) f(5, v) f(6, v)
#define UP_TO_8(f, v) UP_TO_6(f, v) f(7, v) f(8, v)
#if WIDEST == 4
#define SIZES(f) UP_TO_8(f, 1) UP_TO_8(f, 2) UP_TO_8(f, 3) UP_TO_6(f, 4)
#else
#define SIZES(f) UP_TO_8(f, 1) UP_TO_6(f, 2)
#endif
#define DEFINE(h, v) static void tile_##h##x##v(struct tile *t) { tile(t, h, v); }
#define LIST(h, v) [v - 1][h - 1] = tile_##h##x##v,

SIZES(DEFINE)
tile_fn *const tiles[WIDEST][TALLEST] = {SIZES(LIST)};
