/* Vectors of LANES elements. Only the compiler's vector extensions and single instructions are
   used, since its headers of intrinsics take longer to read than a whole program takes to build. */

/* Functions of vectors that are wider than the processor's are always inlined. */
#pragma GCC diagnostic ignored "-Wpsabi"

#if LANES == 16 && !defined(__clang__)
#define GCC_AVX512
#elif LANES == 8 && defined(__AVX2__) && !defined(__clang__)
#define GCC_AVX2
#endif

#define VECTOR_OF(type) type __attribute__((vector_size(sizeof(type) * LANES)))
/* Without optimization, GCC 12 crashes on converting integers to doubles straight from memory. */
#define CONVERT(v, type) ({ register __auto_type held = (v); __builtin_convertvector(held, type); })
typedef VECTOR_OF(float) vec;
typedef VECTOR_OF(int) ints; /* also shorter integers, and truth as -1 or 0 */
typedef VECTOR_OF(unsigned) bits;
typedef VECTOR_OF(double) wide;
typedef float unaligned __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

#if LANES == 16
#define EACH(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), \
                f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#elif LANES == 8
#define EACH(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#else
#define EACH(f) f(0), f(1), f(2), f(3)
#endif
#ifdef __clang__
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (ints){EACH(f)})
#endif
#define LANE(i) i
#define ZIP_LOW(i) (i / 2 + i % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)

INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec pick(ints m, vec a, vec b) { return (vec)((m & (ints)a) | (~m & (ints)b)); }
INLINE vec truth(ints m) { return (vec)(m & (ints)splat(1)); }
INLINE vec v_abs(vec a) { return (vec)((bits)a & 0x7fffffff); }
INLINE vec load(const float *p) { return *(const unaligned *)p; }
INLINE void store(float *p, vec v) { *(unaligned *)p = v; }

/* The first n lanes of v, then `rest`. */
INLINE vec first(vec v, long n, float rest) {
  return pick((ints){EACH(LANE)} < (int)n, v, splat(rest));
}

/* These touch n <= LANES elements and no more. The other lanes load as zero. */
INLINE vec load_some(const float *p, long n) {
  if (n == LANES) return load(p);
#ifdef GCC_AVX512
  return __builtin_ia32_loadups512_mask(p, splat(0), (1u << n) - 1);
#else
  vec v = {0};
  for (long i = 0; i < n; i++) v[i] = p[i];
  return v;
#endif
}

INLINE void store_some(float *p, vec v, long n) {
  if (n == LANES) return store(p, v);
#ifdef GCC_AVX512
  __builtin_ia32_storeups512_mask(p, v, (1u << n) - 1);
#else
  for (long i = 0; i < n; i++) p[i] = v[i];
#endif
}

/* For a count that is known when compiling, memcpy becomes a string instruction, which is slow. */
INLINE void copy(void *to, const void *from, long bytes) {
  typedef char __attribute__((vector_size(sizeof(vec)), aligned(1), may_alias)) block;
  const long blocks = bytes / sizeof(vec);
  for (long i = 0; i < blocks; i++) ((block *)to)[i] = ((const block *)from)[i];
  __builtin_memcpy((block *)to + blocks, (const block *)from + blocks, bytes % sizeof(vec));
}

INLINE void fill(void *to, char byte, long bytes) {
  typedef char __attribute__((vector_size(sizeof(vec)), aligned(1), may_alias)) block;
  const long blocks = bytes / sizeof(vec);
  for (long i = 0; i < blocks; i++) ((block *)to)[i] = byte - (block){0};
  __builtin_memset((block *)to + blocks, byte, bytes % sizeof(vec));
}

/* to[j][i] = from[i][j] for a block of at most LANES x LANES. Writes `kept` >= rows lanes. */
INLINE void transpose(float *to, long to_stride, const float *from, long from_stride,
                      long rows, long columns, long kept) {
  vec v[LANES], w[LANES];
  UNROLL for (int i = 0; i < LANES; i++)
    v[i] = i < rows ? load_some(from + i * from_stride, columns) : splat(0);
  UNROLL for (int round = 1; round < LANES; round *= 2) {
    UNROLL for (int i = 0; i < LANES / 2; i++) {
      w[2 * i] = SHUFFLE(v[i], v[i + LANES / 2], ZIP_LOW);
      w[2 * i + 1] = SHUFFLE(v[i], v[i + LANES / 2], ZIP_HIGH);
    }
    UNROLL for (int i = 0; i < LANES; i++) v[i] = w[i];
  }
  UNROLL for (int i = 0; i < LANES; i++)
    if (i < columns) store_some(to + i * to_stride, v[i], kept);
}

/* If either is NaN, or both are zeros of any sign, these give b. */
#ifdef GCC_AVX512
INLINE vec larger(vec a, vec b) { return __builtin_ia32_maxps512_mask(a, b, a, -1, 4); }
INLINE vec smaller(vec a, vec b) { return __builtin_ia32_minps512_mask(a, b, a, -1, 4); }
#elif defined(GCC_AVX2)
INLINE vec larger(vec a, vec b) { return __builtin_ia32_maxps256(a, b); }
INLINE vec smaller(vec a, vec b) { return __builtin_ia32_minps256(a, b); }
#else
INLINE vec larger(vec a, vec b) { return pick(a > b, a, b); }
INLINE vec smaller(vec a, vec b) { return pick(a < b, a, b); }
#endif

INLINE vec sum_of(vec a, vec b) { return a + b; }

#define SWAP_1(i) (i ^ 1)
#define SWAP_2(i) (i ^ 2)
#define SWAP_4(i) (i ^ 4) % LANES
#define SWAP_8(i) (i ^ 8) % LANES
#define ACROSS(f, v) \
  v = f(v, SHUFFLE(v, v, SWAP_1)), v = f(v, SHUFFLE(v, v, SWAP_2)); \
  if (LANES > 4) v = f(v, SHUFFLE(v, v, SWAP_4)); \
  if (LANES > 8) v = f(v, SHUFFLE(v, v, SWAP_8))

/* The sum or the maximum of all lanes, in every lane. */
INLINE vec sum_across(vec v) {
  ACROSS(sum_of, v);
  return v;
}

INLINE int any_lane(ints v) { return sum_across(truth(v != 0))[0] != 0; }

INLINE vec max_across(vec v) {
  ACROSS(larger, v);
  return v;
}

/* Sums are kept in double, where they neither drift nor overflow. */
#define WIDEN(v) CONVERT(v, wide)
#define NARROW(w) CONVERT(w, vec)
#define WIDE_SUM(w) ({ \
  double sum = 0; \
  UNROLL for (int lane = 0; lane < LANES; lane++) sum += (w)[lane]; \
  sum; })
/* Adds up `term` for each vector of a row, for terms far from overflow. They are added in short runs of
   floats, and those runs in double. */
#define SUM_ALONG(length, term) ({ \
  wide runs = {0}; \
  vec run = {0}; \
  ALONG(length, \
    run += (term); \
    if ((length) > 256 * LANES && at % (256 * LANES) == 0) runs += WIDEN(run), run = splat(0)); \
  sum_across((length) > 256 * LANES ? NARROW(runs) + run : run); })

/* Runs the statement for each vector of a row, with `at` its start and `n` its length. */
#define ALONG(length, ...) LOOP_ALONG(, length, __VA_ARGS__)
#define ALONG_SHORT(length, ...) LOOP_ALONG(UNROLL, length, __VA_ARGS__)
#define LOOP_ALONG(hint, length, ...) do { \
    long at = 0; \
    hint for (; at + LANES <= (length); at += LANES) { const long n = LANES; __VA_ARGS__; } \
    if ((length) % LANES) { const long n = (length) % LANES; __VA_ARGS__; } \
  } while (0)
