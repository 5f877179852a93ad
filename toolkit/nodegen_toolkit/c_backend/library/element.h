/* The primitives of formulas that C has no operator for. They do as NumPy does, also
   for a divisor of zero. Integers are worked out in 64 bits. */

typedef long long int64;
typedef unsigned long long uint64;

#if defined(__FMA__) || defined(__aarch64__)
#define MULTIPLY_ADD __builtin_fmaf
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#endif

INLINE int64 div_int64(int64 a, int64 b) { return b == 0 ? 0 : b == -1 ? (int64)-(uint64)a : a / b; }
INLINE int64 fmod_int64(int64 a, int64 b) { return b == 0 || b == -1 ? 0 : a % b; }

INLINE int64 floor_div_int64(int64 a, int64 b) {
  return div_int64(a, b) - (fmod_int64(a, b) != 0 && (a < 0) != (b < 0));
}

INLINE int64 remainder_int64(int64 a, int64 b) {
  int64 rest = fmod_int64(a, b);
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

INLINE uint64 div_uint64(uint64 a, uint64 b) { return b ? a / b : 0; }
INLINE uint64 fmod_uint64(uint64 a, uint64 b) { return b ? a % b : 0; }
#define floor_div_uint64 div_uint64
#define remainder_uint64 fmod_uint64

INLINE uint64 pow_uint64(uint64 base, uint64 exponent) {
  uint64 power = 1;
  for (; exponent; exponent /= 2, base *= base)
    if (exponent % 2) power *= base;
  return power;
}

INLINE int64 pow_int64(int64 base, int64 exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  return pow_uint64(base, exponent < 0 ? exponent & 1 : exponent);
}

#define FLOORED(name, type, suffix) \
  INLINE type remainder_##name(type a, type b) { \
    type rest = __builtin_fmod##suffix(a, b); \
    if (rest == 0) return __builtin_copysign##suffix(0, b); \
    return (rest < 0) != (b < 0) ? rest + b : rest; \
  } \
  INLINE type floor_div_##name(type a, type b) { \
    if (b == 0) return a / b; \
    type rest = __builtin_fmod##suffix(a, b); \
    return __builtin_rint##suffix((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0)); \
  }
FLOORED(float, float, f)
FLOORED(double, double, )
FLOORED(long_double, long double, l)
