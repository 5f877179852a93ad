/* float32 by float32. */

#define GROUP 1
#define PARTS 1
#define STEP_BYTES 4
typedef vec total, factor;

INLINE vec left_part(const char *a, int part) { return splat(*(const float *)a); }
INLINE vec right_part(const char *b, int vector, int part) { return (vec)load_words(b, vector); }
INLINE vec multiply_add(vec sum, vec left, vec right) { return sum + left * right; }

static void pack_panel(const struct packing *p, void *panel, const struct weights *weights,
                       long first, long column, long columns) {
  const long width = p->width, k_stride = p->k_stride, n_stride = p->n_stride;
  const float *from = (const float *)weights->elements + first;
  float *to = panel;
  if (n_stride == 1) {
    for (long k = 0; k < p->k; k++)
      for (long j = 0; j < width; j += LANES) {
        long n = least(columns - j, LANES);
        store(to + k * width + j, n > 0 ? load_some(from + k * k_stride + j, n) : splat(0));
      }
    return;
  }
  for (long j = 0; j < width; j += LANES)
    for (long k = 0; k < p->k; k += LANES) {
      const long n = least(columns - j, LANES), rows = least(p->k - k, LANES);
      float *block = to + k * width + j;
      if (k_stride == 1 && n == LANES && rows == LANES)
        transpose(block, width, from + j * n_stride + k, n_stride, LANES, LANES, LANES);
      else
        for (long i = 0; i < rows; i++)
          store(block + i * width, (vec)neighbours(p, from, j * n_stride + (k + i) * k_stride, n));
    }
}
