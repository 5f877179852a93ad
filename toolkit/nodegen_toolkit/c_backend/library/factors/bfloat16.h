/* bfloat16 by bfloat16, in pairs. Packing rounds a right side of float32. */

#define GROUP 2
#define STEP_BYTES 4
typedef vec total;

#if !defined(IN_FLOAT32) && (defined(__AVX512BF16__) || defined(__ARM_FEATURE_BF16_VECTOR_ARITHMETIC))
#define PARTS 1
typedef ints factor;

INLINE ints part_of(ints pairs, int part) { return pairs; }

INLINE vec multiply_add(vec sum, ints left, ints right) {
#ifdef __AVX512BF16__
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(left), "v"(right));
#else
  __asm__("bfdot %0.4s, %1.8h, %2.8h" : "+w"(sum) : "w"(left), "w"(right));
#endif
  return sum;
}
#else
#define PARTS 2
#define SHORT_TILES
typedef vec factor;

INLINE vec part_of(ints pairs, int part) { return (vec)(part ? (bits)pairs & 0xffff0000 : (bits)pairs << 16); }
INLINE vec multiply_add(vec sum, vec left, vec right) { return sum + left * right; }
#endif

INLINE factor left_part(const char *a, int part) { return part_of(splat_word(a), part); }
INLINE factor right_part(const char *b, int vector, int part) { return part_of(load_words(b, vector), part); }

static inline ints encode(const struct packing *p, ints given) {
  return p->bits == 16 ? given : from_halves(narrow_factor((vec)given));
}

static void pack_panel(const struct packing *p, void *panel, const struct weights *weights,
                       long first, long column, long columns) {
  for (long k = 0; k < p->k; k += p->run)
    panel = pack_words(p, panel, weights->elements, first + k * p->k_stride, columns, GROUP, encode);
}
