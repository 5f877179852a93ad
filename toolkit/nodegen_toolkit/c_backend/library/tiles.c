/* The innermost loop of every matrix product, once for each size of tile.

   A file of factors/ comes before this one, and says what one step multiplies:
   - GROUP terms of each sum, in PARTS multiplications, from STEP_BYTES of each column;
   - `total`, the type of a vector of sums, and `factor`, that of the operands of `multiply_add`;
   - `left_part` and `right_part`, which load those;
   - with HEADER_BYTES, a `header` that `header_at` loads at the start of each run;
   - with LEFT_SHIFTED, what `left_part` gives for a zero, where it is not zero;
   - SHORT_TILES, if a step leaves too few registers for the sums of more than four rows;
   - CAN_WIDEN, if more rows should have the right side widened for them all. */

#ifndef HEADER_BYTES
#define HEADER_BYTES 0
typedef int header;
#define header_at(b, width, vector) 0
#define RIGHT_PART(b, vector, part, header) ((void)(header), right_part(b, vector, part))
#else
#define RIGHT_PART right_part
#endif

INLINE void tile(struct tile *t, const int height, const int vectors) {
  total sums[TALLEST][WIDEST];
  const char *rows[TALLEST];
  UNROLL for (int i = 0; i < height; i++) {
    rows[i] = t->rows[i] + t->start;
    UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = (total){0};
  }
  const char *b = t->b, *ahead = t->ahead;
  const long step = t->step, b_stride = t->b_stride, pace = t->pace;
  long run = 0;
  do {
    header headers[WIDEST];
    UNROLL for (int j = 0; j < vectors; j++) headers[j] = header_at(b, t->width, j);
    b += HEADER_BYTES * t->width;
    long k = t->offsets[run];
    const long end = k + t->length * step;
    do {
      __builtin_prefetch(ahead, 0, 2);
      UNROLL for (int part = 0; part < PARTS; part++) {
        factor right[WIDEST];
        UNROLL for (int j = 0; j < vectors; j++) right[j] = RIGHT_PART(b, j, part, headers[j]);
        UNROLL for (int i = 0; i < height; i++) {
          const factor left = left_part(rows[i] + k, part);
          UNROLL for (int j = 0; j < vectors; j++) sums[i][j] = multiply_add(sums[i][j], left, right[j]);
        }
      }
      b += b_stride, ahead += pace, k += step;
    } while (k != end);
  } while (++run < t->runs);
  t->ahead = ahead;
#ifdef LEFT_SHIFTED
  total shifts[WIDEST] = {0};
  for (const char *again = t->b; again != b; again += b_stride)
    UNROLL for (int j = 0; j < vectors; j++)
      shifts[j] = multiply_add(shifts[j], LEFT_SHIFTED, right_part(again, j, 0));
  UNROLL for (int i = 0; i < height; i++)
    UNROLL for (int j = 0; j < vectors; j++) sums[i][j] -= shifts[j];
#endif
  float *c = t->c;
  const long c_stride = t->c_stride;
  /* Each stretch is summed from zero and added whole, so that a long sum does not drift. */
  if (t->resume) {
    UNROLL for (int i = 0; i < height; i++, c += c_stride)
      UNROLL for (int j = 0; j < vectors; j++) store(c + j * LANES, (vec)(sums[i][j] + (total)load(c + j * LANES)));
  } else {
    UNROLL for (int i = 0; i < height; i++, c += c_stride)
      UNROLL for (int j = 0; j < vectors; j++) store(c + j * LANES, (vec)sums[i][j]);
  }
}

#ifdef CAN_WIDEN
static void widen(const struct tile *t, float *to, long vectors) {
  const char *b = t->b;
  const long width = t->width, length = t->length, b_stride = t->b_stride;
  for (long run = 0; run < t->runs; run++) {
    const char *steps = b + HEADER_BYTES * width;
    for (long j = 0; j < vectors; j++) {
      const header own = header_at(b, width, j);
      for (long step = 0; step < length; step++)
        UNROLL for (int part = 0; part < PARTS; part++)
          store(to + (step * PARTS + part) * width + j * LANES,
                right_part(steps + step * b_stride, j, part, own));
    }
    b = steps + length * b_stride, to += length * PARTS * width;
  }
}
#else
#define widen 0
#endif

#define UP_TO_4(f, v) f(1, v) f(2, v) f(3, v) f(4, v)
#ifdef SHORT_TILES
#define HEIGHTS {4, 4}
#define NARROW_SIZES UP_TO_4
#define WIDEST_SIZES UP_TO_4
#else
#define HEIGHTS {TALLEST, 6}
#define NARROW_SIZES(f, v) WIDEST_SIZES(f, v) f(7, v) f(8, v)
#define WIDEST_SIZES(f, v) UP_TO_4(f, v) f(5, v) f(6, v)
#endif
#if WIDEST == 4
#define SIZES(f) NARROW_SIZES(f, 1) NARROW_SIZES(f, 2) NARROW_SIZES(f, 3) WIDEST_SIZES(f, 4)
#else
#define SIZES(f) NARROW_SIZES(f, 1) WIDEST_SIZES(f, 2)
#endif
#define DEFINE(h, v) static void tile_##h##x##v(struct tile *t) { tile(t, h, v); }
#define LIST(h, v) [v - 1][h - 1] = tile_##h##x##v,

SIZES(DEFINE)
const struct factors FACTORS = {
  GROUP, STEP_BYTES, HEADER_BYTES, HEIGHTS, {SIZES(LIST)}, pack_panel, widen,
};
