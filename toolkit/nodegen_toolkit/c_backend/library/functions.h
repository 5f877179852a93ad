/* The primitives of `compute` formulas on vectors of float32, where C has no operator. */

INLINE vec v_mul(vec a, vec b) {
  vec product = a * b;
  /* Rounded now, as NumPy does it, and not merged into a later addition. */
#if defined(__x86_64__)
  __asm__("" : "+v"(product));
#elif defined(__aarch64__)
  __asm__("" : "+w"(product));
#else
  ROUND_NOW(product);
#endif
  return product;
}
INLINE vec with_sign(vec size, vec of) { return (vec)((bits)size | ((bits)of & 0x80000000)); }
INLINE vec v_sign(vec a) { return pick(a != a, a, truth(a > 0) - truth(a < 0)); }
/* With a constant b, as in a ReLU, each is one instruction. Of two zeros they give a. */
INLINE vec v_maximum(vec a, vec b) { return pick(b != b, b, larger(b, a)); }
INLINE vec v_minimum(vec a, vec b) { return pick(b != b, b, smaller(b, a)); }
INLINE ints v_isinf(vec a) { return v_abs(a) == INF; }
INLINE vec v_where(ints condition, vec a, vec b) { return pick(condition, a, b); }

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

/* a * b + c, which is one instruction even in a unit that must not merge its own steps so. */
#if defined(GCC_AVX512)
#define FMA(a, b, c) __builtin_ia32_vfmaddps512_mask(a, (b) - (vec){0}, (c) - (vec){0}, -1, 4)
#elif defined(GCC_AVX2) && defined(__FMA__)
#define FMA(a, b, c) __builtin_ia32_vfmaddps256(a, (b) - (vec){0}, (c) - (vec){0})
#else
#define FMA(a, b, c) ((a) * (b) + (c))
#endif

/* Splits exp(x) into 2^n * (1 + result). Adding 1.5 * 2^23 leaves n in the low bits. */
INLINE vec exp_parts(vec x, bits *n) {
  vec shifted = FMA(x, 1.44269504f, 12582912.0f), whole = shifted - 12582912.0f;
  vec r = FMA(whole, 2.12194440e-4f, FMA(whole, -0.693359375f, x));
  *n = (bits)shifted - 0x4b400000;
  vec series = FMA(FMA(FMA(r, 1.38982400e-3f, 8.36609926e-3f), r, 4.16668549e-2f), r, 0.166665483f);
  return FMA(FMA(series, r, 0.5f), r * r, r);
}

INLINE vec power_of_two(bits n) { return (vec)((n + 127) << 23); }

INLINE vec v_exp(vec x) {
  bits n;
  vec fraction = exp_parts(smaller(splat(89), larger(splat(-105), x)), &n) + 1;
  /* Two factors reach the subnormal numbers and infinity. */
  bits half = (bits)((ints)n >> 1);
  return fraction * power_of_two(half) * power_of_two(n - half);
}

/* It is exact for a whole x. */
INLINE vec v_exp2(vec x) {
  bits none;
  const vec held = smaller(splat(129), larger(splat(-151), x)), shifted = held + 12582912.0f;
  const vec fraction = exp_parts((held - (shifted - 12582912.0f)) * 0.693147181f, &none) + 1;
  const bits n = (bits)shifted - 0x4b400000 + none, half = (bits)((ints)n >> 1);
  return fraction * power_of_two(half) * power_of_two(n - half);
}

/* 2^32 exp(x) for x <= 0. It is zero where exp(x) rounds to that, and never subnormal, which would
   slow products down. */
INLINE vec raised_exp(vec x) {
  bits n;
  const vec fraction = exp_parts(larger(splat(-105), x), &n), scale = power_of_two(n + 32);
  return (vec)((ints)(fraction * scale + scale) & ~(x < -103.972076f));
}

/* For |x| < 88. */
INLINE vec small_expm1(vec x) {
  bits n;
  vec fraction = exp_parts(x, &n), scale = power_of_two(n);
  return FMA(fraction, scale, scale - 1);
}

INLINE vec v_expm1(vec x) {
  const vec moderate = small_expm1(smaller(splat(80), larger(splat(-80), x)));
  return pick(x > 80, v_exp(x), with_sign(moderate, x));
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
    vec coefficient = __builtin_shuffle(table[i][0], table[i][1], (ints)shifted);
    total = i == 5 ? coefficient : FMA(total, step, coefficient);
  }
  /* The series stops just short of 1, which a large factor would show. */
  return with_sign(pick(size > 3.9f, splat(1), total), x);
}
#else
/* The same series as the interpreter's. */
INLINE vec v_erf(vec x) {
  const float series[] = {ERF_SERIES};
  vec size = smaller(splat(4.5f), v_abs(x)), square = size * size, total = splat(2 * series[6]);
  UNROLL for (int i = 5; i >= 0; i--) total = FMA(total, square, 2 * series[i]);
  vec grown = small_expm1(total * size);
  return with_sign(grown / (grown + 2), x);
}
#endif

/* A logarithm, given that of 2 and that of e. */
INLINE vec logarithm(vec x, float of_two, float of_e) {
  ints tiny = x < 0x1p-126f;
  /* x = 2^n * m with m between sqrt(1/2) and sqrt(2), and log(m) = 2 atanh((m - 1) / (m + 1)). */
  bits raw = (bits)pick(tiny, x * 0x1p23f, x) - 0x3f3504f3;
  vec n = CONVERT(((ints)raw >> 23) - (tiny & 23), vec);
  vec m = (vec)((raw & 0x7fffff) + 0x3f3504f3), s = (m - 1) / (m + 1), z = s * s;
  vec series = (((z * (2.f / 9) + 2.f / 7) * z + 2.f / 5) * z + 2.f / 3) * z * s + (s + s);
  vec odd = pick(x == 0, splat(-INF), pick(x < 0, splat(__builtin_nanf("")), x));
  return pick((x > 0) & (x < INF), n * of_two + series * of_e, odd);
}

INLINE vec v_log(vec x) { return logarithm(x, 0.693147181f, 1); }
INLINE vec v_log2(vec x) { return logarithm(x, 1, 1.44269504f); }

INLINE vec v_logb(vec x) {
  const vec size = v_abs(x);
  const ints tiny = size < 0x1p-126f;
  const vec n = CONVERT(((ints)pick(tiny, size * 0x1p23f, size) >> 23) - 127 - (tiny & 23), vec);
  return pick(size == 0, splat(-INF), pick(size < INF, n, size));
}

INLINE vec v_log1p(vec x) {
  vec sum = x + 1;
  /* The quotient makes up for the rounding of the sum. */
  return pick((sum == 1) | (x == INF), x, v_log(sum) * (x / (sum - 1)));
}

/* sin(x + quarters * pi / 2). The nearest multiple of pi / 2 is taken off in double. */
INLINE vec turned_sine(vec x, int quarters) {
  const vec shifted = x * 0.636619772f + 12582912.0f;
  const wide turns = WIDEN(shifted - 12582912.0f);
  const vec r = NARROW(WIDEN(x) - turns * 0x1.921fb544p0 - turns * 0x1.0b4611a626331p-34), z = r * r;
  const vec sine = (((z * (1.f / 362880) - 1.f / 5040) * z + 1.f / 120) * z - 1.f / 6) * z * r + r;
  const vec cosine = (((z * (1.f / 40320) - 1.f / 720) * z + 1.f / 24) * z - 0.5f) * z + 1;
  const bits quarter = (bits)shifted + quarters;
  return (vec)((bits)pick((quarter & 1) != 0, cosine, sine) ^ (quarter >> 1 << 31));
}

INLINE int has_huge_angle(vec x) { return any_lane(~(v_abs(x) < 1e5f)); }
LANEWISE(far_sine, __builtin_sinf)
LANEWISE(far_cosine, __builtin_cosf)
INLINE vec v_sin(vec x) { return has_huge_angle(x) ? far_sine(x) : pick(x == 0, x, turned_sine(x, 0)); }
INLINE vec v_cos(vec x) { return has_huge_angle(x) ? far_cosine(x) : turned_sine(x, 1); }

/* minimum(maximum(round(x) + zero, low), high) + LEVEL_ORIGIN, which has 16 low bits of zero.
   Adding 1.5 * 2^23 rounds, and keeps the order of the bits. So the rest is done in integers, for
   which processors have more units. */
#define LEVEL_ORIGIN 0x4b400000
INLINE ints nearest_level(vec x, ints zero, ints low, ints high) {
  const ints origin = LEVEL_ORIGIN - zero;
  return smaller_ints(larger_ints((ints)(x + 12582912.0f), origin + low), origin + high) + zero;
}

INLINE vec without_nan(vec x) { return pick(x == x, x, splat(0)); }

/* Rounds to the same level as x / divisor, since the two parts of the reciprocal were chosen so. */
INLINE vec rough_quotient(vec x, float divisor, float large, float small) {
#ifdef __FMA__
  vec sum = x * small;
  __asm__("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(x), "v"(splat(large)));
  return sum;
#else
  return x / divisor;
#endif
}
