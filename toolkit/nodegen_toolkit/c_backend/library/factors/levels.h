/* float32 by quantized weights, which are kept as unsigned levels of LEVEL_BITS bits.
   A run starts with the scales of its columns, and then their zero points. */

#define GROUP (32 / LEVEL_BITS)
#define PARTS GROUP
#define STEP_BYTES 4
#define HEADER_BYTES 5
#define SHORT_TILES
#define CAN_WIDEN
typedef vec total, factor;
typedef struct { vec scale, zero; } header;

INLINE header header_at(const char *b, long width, long vector) {
  const ints zeros = load_uint8((const unsigned char *)b + 4 * width + vector * LANES, LANES);
  return (header){(vec)load_words(b, vector), CONVERT(zeros, vec)};
}

INLINE vec left_part(const char *a, int part) { return splat(((const float *)a)[part]); }
INLINE vec multiply_add(vec sum, vec left, vec right) { return sum + left * right; }

INLINE vec right_part(const char *b, int vector, int part, header own) {
  const ints shifted = (ints)((bits)load_words(b, vector) >> LEVEL_BITS * part);
#if defined(GCC_AVX512) && LEVEL_BITS == 4
  /* Looking up a lane reads the low four bits alone. */
  const vec level = __builtin_shuffle((vec){EACH(LANE)}, shifted);
#else
  const vec level = CONVERT(wrap_unsigned(shifted, LEVEL_BITS), vec);
#endif
  return (level - own.zero) * own.scale;
}

/* Flipping the sign bit makes a signed level unsigned. Its zero point moves by the same amount. */
static inline ints encode(const struct packing *p, ints given) {
  return wrap_unsigned(given ^ (int)(p->is_signed << (p->bits - 1)), p->bits);
}

static void pack_panel(const struct packing *p, void *panel, const struct weights *weights,
                       long first, long column, long columns) {
  const long blocks = parts(p->k, p->block);
  char *to = panel;
  for (long k = 0; k < p->k; k += p->run) {
    for (long j = 0; j < p->width; j++) {
      const long at = (column + j) * blocks + k / p->block;
      ((float *)to)[j] = j < columns ? weights->scales[at] : 0;
      to[4 * p->width + j] = j < columns ? encode(p, splat_int32(weights->zeros[at]))[0] : 0;
    }
    to += HEADER_BYTES * p->width;
    to = pack_words(p, to, weights->elements, first + k * p->k_stride, columns, GROUP, encode);
  }
}
