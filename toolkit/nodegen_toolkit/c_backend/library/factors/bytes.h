/* uint8 by int8, in fours. No sum is ever saturated. */

#define GROUP 4
#define STEP_BYTES 4
typedef bits total;
typedef ints factor;

#if defined(VNNI) || defined(__ARM_FEATURE_DOTPROD)
#define PARTS 1

INLINE ints right_part(const char *b, int vector, int part) { return load_words(b, vector); }

INLINE bits multiply_add(bits sum, ints left, ints right) {
#if defined(VNNI)
  __asm__(VNNI("vpdpbusd") : "+v"(sum) : "v"(left), "v"(right));
#elif defined(__ARM_FEATURE_MATMUL_INT8)
  __asm__("usdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(left), "w"(right));
#else
  __asm__("sdot %0.4s, %1.16b, %2.16b" : "+w"(sum) : "w"(left), "w"(right));
#endif
  return sum;
}

#if defined(VNNI) || defined(__ARM_FEATURE_MATMUL_INT8)
INLINE ints left_part(const char *a, int part) { return splat_word(a); }
#else
/* `sdot` takes signed bytes, so each on the left is taken as 128 less. */
#define LEFT_SHIFTED splat_int32(0x80808080)
INLINE ints left_part(const char *a, int part) { return splat_word(a) ^ LEFT_SHIFTED; }
#endif

#elif defined(HAS_PAIR_PRODUCTS)
/* The even bytes and then the odd ones, as 16 bits each. */
#define PARTS 2
#define SHORT_TILES
typedef short pairs __attribute__((vector_size(sizeof(ints))));
typedef unsigned short unsigned_pairs __attribute__((vector_size(sizeof(ints))));

INLINE bits multiply_add(bits sum, ints left, ints right) { return (bits)add_pair_products((ints)sum, left, right); }

INLINE ints left_part(const char *a, int part) {
  const unsigned_pairs word = (unsigned_pairs)splat_word(a);
  return (ints)(part ? word >> 8 : word & 255);
}

INLINE ints right_part(const char *b, int vector, int part) {
  const unsigned_pairs words = (unsigned_pairs)load_words(b, vector);
  return (ints)((pairs)(part ? words : words << 8) >> 8);
}

#else
#define PARTS 4
#define SHORT_TILES

INLINE bits multiply_add(bits sum, ints left, ints right) { return sum + (bits)(left * right); }
INLINE ints left_part(const char *a, int part) { return splat_int32((unsigned char)a[part]); }

INLINE ints right_part(const char *b, int vector, int part) {
  return wrap_signed(load_words(b, vector) >> 8 * part, 8);
}
#endif

static inline ints encode(const struct packing *p, ints given) { return given; }

static void pack_panel(const struct packing *p, void *panel, const struct weights *weights,
                       long first, long column, long columns) {
  for (long k = 0; k < p->k; k += p->run)
    panel = pack_words(p, panel, weights->elements, first + k * p->k_stride, columns, GROUP, encode);
}
