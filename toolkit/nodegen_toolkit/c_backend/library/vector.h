/* Vectors of LANES floats, and the primitives of `compute` formulas on them.
   A truth value is 0 or 1. Only the compiler's vector extensions are used, since its headers of
   intrinsics take longer to read than a whole program takes to build. */

#define INLINE static inline __attribute__((always_inline, unused))
#ifdef __clang__
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif
#define INF __builtin_inff()
#if LANES == 16 && !defined(__clang__)
#define GCC_AVX512
#endif

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int mask __attribute__((vector_size(4 * LANES)));
typedef unsigned bits __attribute__((vector_size(4 * LANES)));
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
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (mask){EACH(f)})
#endif
#define LANE(i) i
#define ZIP_LOW(i) (i / 2 + i % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + LANES / 2)

INLINE long least(long a, long b) { return a < b ? a : b; }
INLINE long greatest(long a, long b) { return a > b ? a : b; }
INLINE long floor_quotient(long a, long positive) { return a / positive - (a % positive < 0); }
INLINE long parts(long whole, long part) { return (whole + part - 1) / part; }
INLINE vec splat(float x) { return x - (vec){0}; }
INLINE vec pick(mask m, vec a, vec b) { return (vec)((m & (mask)a) | (~m & (mask)b)); }
INLINE vec truth(mask m) { return (vec)(m & (mask)splat(1)); }
INLINE vec load(const float *p) { return *(const unaligned *)p; }
INLINE void store(float *p, vec v) { *(unaligned *)p = v; }

/* The first n lanes of v, then `rest`. */
INLINE vec first(vec v, long n, float rest) {
  return pick((mask){EACH(LANE)} < (int)n, v, splat(rest));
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

#define LOAD_AS(type, p, n) ({ \
  type __attribute__((vector_size(sizeof(type) * LANES))) raw = {0}; \
  __builtin_memcpy(&raw, p, (n) * sizeof(type)); \
  __builtin_convertvector(raw, vec); })

INLINE void store_truth(unsigned char *p, vec v, long n) {
  typedef unsigned char bytes __attribute__((vector_size(LANES)));
  bytes raw = __builtin_convertvector(-(v != 0), bytes);
  __builtin_memcpy(p, &raw, n);
}

/* For a count that is known when compiling, memcpy becomes a string instruction, which is slow. */
INLINE void copy(void *to, const void *from, long bytes) {
  typedef char __attribute__((vector_size(sizeof(vec)), aligned(1), may_alias)) block;
  const long blocks = bytes / sizeof(vec);
  for (long i = 0; i < blocks; i++) ((block *)to)[i] = ((const block *)from)[i];
  __builtin_memcpy((block *)to + blocks, (const block *)from + blocks, bytes % sizeof(vec));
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

/* If either is NaN, these give b. */
#ifdef GCC_AVX512
INLINE vec larger(vec a, vec b) { return __builtin_ia32_maxps512_mask(a, b, a, -1, 4); }
INLINE vec smaller(vec a, vec b) { return __builtin_ia32_minps512_mask(a, b, a, -1, 4); }
#else
INLINE vec larger(vec a, vec b) { return pick(a > b, a, b); }
INLINE vec smaller(vec a, vec b) { return pick(a < b, a, b); }
#endif

INLINE vec v_add(vec a, vec b) { return a + b; }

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
  ACROSS(v_add, v);
  return v;
}

INLINE vec max_across(vec v) {
  ACROSS(larger, v);
  return v;
}

/* Sums are kept in double, where they neither drift nor overflow. These are macros, since a
   function that takes a vector wider than the processor's would change the calling convention. */
typedef double wide __attribute__((vector_size(8 * LANES)));
#define WIDEN(v) __builtin_convertvector(v, wide)
#define NARROW(w) __builtin_convertvector(w, vec)
#define WIDE_SUM(w) ({ \
  double sum = 0; \
  UNROLL for (int lane = 0; lane < LANES; lane++) sum += (w)[lane]; \
  sum; })
/* Adds up `term` for each vector of a row. Terms of at most 1 can go in short runs of floats. */
#define SUM_ALONG(length, term) ({ \
  wide runs = {0}; \
  vec run = {0}; \
  ALONG(length, \
    run += (term); \
    if ((length) > 256 * LANES && at % (256 * LANES) == 0) runs += WIDEN(run), run = splat(0)); \
  sum_across((length) > 256 * LANES ? NARROW(runs) + run : run); })

INLINE vec v_sub(vec a, vec b) { return a - b; }
INLINE vec v_div(vec a, vec b) { return a / b; }
INLINE vec v_mul(vec a, vec b) {
  vec product = a * b;
  /* Rounded now, as NumPy does it, and not merged into a later addition. */
#if defined(__x86_64__)
  __asm__("" : "+v"(product));
#elif defined(__aarch64__)
  __asm__("" : "+w"(product));
#endif
  return product;
}
INLINE vec v_neg(vec a) { return -a; }
INLINE vec v_abs(vec a) { return (vec)((bits)a & 0x7fffffff); }
INLINE vec with_sign(vec size, vec of) { return (vec)((bits)size | ((bits)of & 0x80000000)); }
INLINE vec v_sign(vec a) { return pick(a != a, a, truth(a > 0) - truth(a < 0)); }
INLINE vec v_maximum(vec a, vec b) { return pick(b != b, b, larger(b, a)); }
INLINE vec v_minimum(vec a, vec b) { return pick(b != b, b, smaller(b, a)); }
INLINE vec v_lt(vec a, vec b) { return truth(a < b); }
INLINE vec v_le(vec a, vec b) { return truth(a <= b); }
INLINE vec v_gt(vec a, vec b) { return truth(a > b); }
INLINE vec v_ge(vec a, vec b) { return truth(a >= b); }
INLINE vec v_eq(vec a, vec b) { return truth(a == b); }
INLINE vec v_ne(vec a, vec b) { return truth(a != b); }
INLINE vec v_isnan(vec a) { return truth(a != a); }
INLINE vec v_isinf(vec a) { return truth(v_abs(a) == INF); }
INLINE vec v_logical_not(vec a) { return truth(a == 0); }
INLINE vec v_logical_and(vec a, vec b) { return truth((a != 0) & (b != 0)); }
INLINE vec v_logical_or(vec a, vec b) { return truth((a != 0) | (b != 0)); }
INLINE vec v_logical_xor(vec a, vec b) { return truth((a != 0) ^ (b != 0)); }
INLINE vec v_where(vec c, vec a, vec b) { return pick(c != 0, a, b); }

/* The compiler turns each of these loops into one instruction. */
#define LANEWISE(name, function) \
  INLINE vec name(vec a) { \
    vec v; \
    for (int i = 0; i < LANES; i++) v[i] = function(a[i]); \
    return v; \
  }
LANEWISE(v_sqrt, __builtin_sqrtf)
LANEWISE(v_floor, __builtin_floorf)
LANEWISE(v_ceil, __builtin_ceilf)
LANEWISE(v_trunc, __builtin_truncf)
LANEWISE(v_round, __builtin_rintf)

/* Splits exp(x) into 2^n * (1 + result). Adding 1.5 * 2^23 leaves n in the low bits. */
INLINE vec exp_parts(vec x, bits *n) {
  vec shifted = x * 1.44269504f + 12582912.0f, whole = shifted - 12582912.0f;
  vec r = x - whole * 0.693359375f + whole * 2.12194440e-4f;
  *n = (bits)shifted - 0x4b400000;
  vec series = ((r * 1.38982400e-3f + 8.36609926e-3f) * r + 4.16668549e-2f) * r + 0.166665483f;
  return (series * r + 0.5f) * (r * r) + r;
}

INLINE vec power_of_two(bits n) { return (vec)((n + 127) << 23); }

INLINE vec v_exp(vec x) {
  bits n;
  vec fraction = exp_parts(smaller(splat(89), larger(splat(-105), x)), &n) + 1;
  /* Two factors reach the subnormal numbers and infinity. */
  bits half = (bits)((mask)n >> 1);
  return fraction * power_of_two(half) * power_of_two(n - half);
}

/* exp(x) for x <= 0. Results that would be subnormal, and so slow down products, are zero. */
INLINE vec exp_of_negative(vec x) {
  bits n;
  vec fraction = exp_parts(larger(splat(-88), x), &n), scale = power_of_two(n);
  return (vec)((mask)(fraction * scale + scale) & ~(x < -80));
}

/* For |x| < 88. */
INLINE vec small_expm1(vec x) {
  bits n;
  vec fraction = exp_parts(x, &n), scale = power_of_two(n);
  return fraction * scale + (scale - 1);
}

INLINE vec v_expm1(vec x) {
  return pick(x > 80, v_exp(x), small_expm1(smaller(splat(80), larger(splat(-80), x))));
}

INLINE vec v_tanh(vec x) {
  vec grown = small_expm1(smaller(splat(20), v_abs(x + x)));
  return with_sign(grown / (grown + 2), x);
}

#ifdef GCC_AVX512
/* Taylor's series at the nearest eighth. One instruction looks a coefficient up among 32. */
INLINE vec v_erf(vec x) {
  static const vec table[6][2] = {ERF_TABLE};
  vec size = smaller(splat(3.9375f - 0x1p-22f), v_abs(x)), shifted = size + 0x1.8p20f;
  vec step = size - (shifted - 0x1.8p20f), total = {0};
  UNROLL for (int i = 5; i >= 0; i--) {
    vec coefficient = __builtin_shuffle(table[i][0], table[i][1], (mask)shifted);
    total = i == 5 ? coefficient : total * step + coefficient;
  }
  /* The series stops just short of 1, which a large factor would show. */
  return with_sign(pick(size > 3.9f, splat(1), total), x);
}
#else
/* The same series as the interpreter's. */
INLINE vec v_erf(vec x) {
  const float series[] = {ERF_SERIES};
  vec size = smaller(splat(4.5f), v_abs(x)), square = size * size, total = splat(2 * series[6]);
  UNROLL for (int i = 5; i >= 0; i--) total = total * square + 2 * series[i];
  vec grown = small_expm1(total * size);
  return with_sign(grown / (grown + 2), x);
}
#endif

INLINE vec v_log(vec x) {
  mask tiny = x < 0x1p-126f;
  /* x = 2^n * m with m between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh((m - 1) / (m + 1)). */
  bits raw = (bits)pick(tiny, x * 0x1p23f, x) - 0x3f3504f3;
  vec n = __builtin_convertvector(((mask)raw >> 23) - (tiny & 23), vec);
  vec m = (vec)((raw & 0x7fffff) + 0x3f3504f3), s = (m - 1) / (m + 1), z = s * s;
  vec series = (((z * (2.f / 9) + 2.f / 7) * z + 2.f / 5) * z + 2.f / 3) * z * s + (s + s);
  vec odd = pick(x == 0, splat(-INF), pick(x < 0, splat(__builtin_nanf("")), x));
  return pick((x > 0) & (x < INF), n * 0.693147181f + series, odd);
}

INLINE vec v_log1p(vec x) {
  vec sum = x + 1;
  /* The quotient makes up for the rounding of the sum. */
  return pick((sum == 1) | (x == INF), x, v_log(sum) * (x / (sum - 1)));
}

/* Runs the statement for each vector of a row, with `at` its start and `n` its length. */
#define ALONG(length, ...) LOOP_ALONG(, length, __VA_ARGS__)
#define ALONG_SHORT(length, ...) LOOP_ALONG(UNROLL, length, __VA_ARGS__)
#define LOOP_ALONG(hint, length, ...) do { \
    long at = 0; \
    hint for (; at + LANES <= (length); at += LANES) { const long n = LANES; __VA_ARGS__; } \
    if ((length) % LANES) { const long n = (length) % LANES; __VA_ARGS__; } \
  } while (0)
