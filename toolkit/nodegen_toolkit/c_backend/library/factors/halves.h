/* float32 by 16-bit floats, which FROM_HALVES widens. */

#define GROUP 1
#define PARTS 1
#define STEP_BYTES 2
typedef vec total, factor;

INLINE vec left_part(const char *a, int part) { return splat(*(const float *)a); }
INLINE vec multiply_add(vec sum, vec left, vec right) { return sum + left * right; }

INLINE vec right_part(const char *b, int vector, int part) {
  return FROM_HALVES(load_half((const unsigned short *)b + vector * LANES, LANES));
}

static void pack_panel(const struct packing *p, void *panel, const struct weights *weights,
                       long first, long column, long columns) {
  for (long k = 0; k < p->k; k++)
    for (long j = 0; j < p->width; j += LANES) {
      const long at = first + k * p->k_stride + j * p->n_stride;
      const ints row = neighbours(p, weights->elements, at, least(columns - j, LANES));
      store_uint16((unsigned short *)panel + k * p->width + j, row, LANES);
    }
}
