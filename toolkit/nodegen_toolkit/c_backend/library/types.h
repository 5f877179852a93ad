/* Loads, stores and converts vectors of every element type. Each touches n <= LANES elements. */

typedef VECTOR_OF(unsigned char) bytes;
typedef VECTOR_OF(unsigned short) halves;
typedef VECTOR_OF(long long) longs;
typedef VECTOR_OF(unsigned long long) unsigned_longs;
typedef long double extended[LANES];

/* Keeps the compiler from merging a product into a later addition. */
#define ROUND_NOW(product) __asm__("" : "+m"(product))

/* The constraint on a source operand of an x86 instruction. If Clang may use memory, it always does. */
#ifdef __clang__
#define REGISTER_OR_MEMORY "v"
#else
#define REGISTER_OR_MEMORY "vm"
#endif
#define UNARY(type, instruction, operand) ({ \
  type result; \
  __asm__(instruction " %1, %0" : "=v"(result) : REGISTER_OR_MEMORY(operand)); \
  result; })
#if defined(GCC_AVX512) && defined(__AVX512BW__) && defined(__AVX512VL__)
#define GCC_MASKED_BYTES
#endif

INLINE ints pick_ints(ints m, ints a, ints b) { return (m & a) | (~m & b); }
INLINE ints wrap_signed(ints v, int width) { return (ints)((bits)v << (32 - width)) >> (32 - width); }
INLINE ints wrap_unsigned(ints v, int width) { return v & ((1 << width) - 1); }

#ifdef GCC_AVX512
INLINE ints larger_ints(ints a, ints b) { return __builtin_ia32_pmaxsd512_mask(a, b, a, -1); }
INLINE ints smaller_ints(ints a, ints b) { return __builtin_ia32_pminsd512_mask(a, b, a, -1); }
#elif defined(GCC_AVX2)
INLINE ints larger_ints(ints a, ints b) { return __builtin_ia32_pmaxsd256(a, b); }
INLINE ints smaller_ints(ints a, ints b) { return __builtin_ia32_pminsd256(a, b); }
#else
INLINE ints larger_ints(ints a, ints b) { return pick_ints(a > b, a, b); }
INLINE ints smaller_ints(ints a, ints b) { return pick_ints(a < b, a, b); }
#endif

/* Types that are held as they are stored. One element is stored by itself, because GCC 12 with
   AddressSanitizer can crash on copying one lane out of a vector's memory. */
#define AS_STORED(name, type, holder) \
  INLINE holder load_##name(const type *p, long n) { \
    holder v = {0}; \
    __builtin_memcpy(&v, p, n * sizeof(type)); \
    return v; \
  } \
  INLINE void store_##name(type *p, holder v, long n) { \
    const type first = v[0]; \
    if (n == 1) __builtin_memcpy(p, &first, sizeof first); \
    else __builtin_memcpy(p, &v, n * sizeof(type)); \
  } \
  INLINE holder splat_##name(type x) { return x - (holder){0}; }
#define AS_FLOATS(name, type, holder) \
  INLINE holder load_##name(const type *p, long n) { return (holder)load_some((const float *)p, n); } \
  INLINE void store_##name(type *p, holder v, long n) { store_some((float *)p, (vec)v, n); } \
  INLINE holder splat_##name(type x) { return x - (holder){0}; }
AS_FLOATS(float32, float, vec)
AS_FLOATS(int32, int, ints)
AS_FLOATS(uint32, unsigned, bits)
AS_STORED(float64, double, wide)
AS_STORED(int64, long long, longs)
AS_STORED(uint64, unsigned long long, unsigned_longs)

#ifdef GCC_MASKED_BYTES
typedef VECTOR_OF(char) builtin_bytes;
typedef VECTOR_OF(short) builtin_halves;
AS_STORED(whole_bytes, unsigned char, bytes)
AS_STORED(whole_halves, unsigned short, halves)
#define splat_half splat_whole_halves

INLINE bytes load_bytes(const unsigned char *p, long n) {
  if (n == LANES) return load_whole_bytes(p, LANES);
  return (bytes)__builtin_ia32_loaddquqi128_mask((const char *)p, (builtin_bytes){0}, (1u << n) - 1);
}

INLINE void store_bytes(unsigned char *p, bytes v, long n) {
  if (n == LANES) return store_whole_bytes(p, v, LANES);
  __builtin_ia32_storedquqi128_mask((char *)p, (builtin_bytes)v, (1u << n) - 1);
}

INLINE halves load_half(const unsigned short *p, long n) {
  if (n == LANES) return load_whole_halves(p, LANES);
  return (halves)__builtin_ia32_loaddquhi256_mask((const short *)p, (builtin_halves){0}, (1u << n) - 1);
}

INLINE void store_half(unsigned short *p, halves v, long n) {
  if (n == LANES) return store_whole_halves(p, v, LANES);
  __builtin_ia32_storedquhi256_mask((short *)p, (builtin_halves)v, (1u << n) - 1);
}
#else
AS_STORED(bytes, unsigned char, bytes)
AS_STORED(half, unsigned short, halves)
#endif

/* GCC 12 converts between lanes of different widths in many small steps. */
#if defined(GCC_AVX512) || defined(GCC_AVX2)
INLINE ints from_unsigned_bytes(bytes v) { return UNARY(ints, "vpmovzxbd", v); }
INLINE ints from_signed_bytes(bytes v) { return UNARY(ints, "vpmovsxbd", v); }
INLINE ints from_halves(halves v) { return UNARY(ints, "vpmovzxwd", v); }
#else
INLINE ints from_unsigned_bytes(bytes v) { return CONVERT(CONVERT(v, halves), ints); }
INLINE ints from_signed_bytes(bytes v) { return wrap_signed(from_unsigned_bytes(v), 8); }
INLINE ints from_halves(halves v) { return CONVERT(v, ints); }
#endif
INLINE halves low_halves(ints v) { return CONVERT(v, halves); }

INLINE bytes low_bytes(ints v) {
#if LANES == 16
  /* Compilers would merge this instruction with the store that follows, which is slower. */
  bytes result;
  __asm__("vpmovdb %1, %0" : "=v"(result) : "v"(v));
  return result;
#elif defined(GCC_AVX2)
  typedef char all __attribute__((vector_size(32)));
  const ints gathered = (ints)__builtin_ia32_pshufb256((all)v, (all)splat_int32(0x0c080400));
  return (bytes)((long long __attribute__((vector_size(32))))__builtin_shuffle(gathered, (ints){0, 4}))[0];
#else
  return CONVERT(low_halves(v), bytes);
#endif
}

/* Types that are held in wider lanes. */
#define AS_INTS(name, type, loaded, stored) \
  INLINE ints load_##name(const type *typed, long n) { const void *p = typed; return loaded; } \
  INLINE void store_##name(type *typed, ints v, long n) { void *p = typed; stored; }
AS_INTS(uint8, unsigned char, from_unsigned_bytes(load_bytes(p, n)), store_bytes(p, low_bytes(v), n))
AS_INTS(int8, signed char, from_signed_bytes(load_bytes(p, n)), store_bytes(p, low_bytes(v), n))
AS_INTS(uint16, unsigned short, from_halves(load_half(p, n)), store_half(p, low_halves(v), n))
AS_INTS(int16, short, wrap_signed(load_uint16(p, n), 16), store_uint16(p, v, n))
AS_INTS(bool, unsigned char, load_uint8(p, n) != 0, store_uint8(p, -v, n))
#define splat_uint8 splat_int32
#define splat_int8 splat_int32
#define splat_uint16 splat_int32
#define splat_int16 splat_int32
INLINE ints splat_bool(unsigned char x) { return splat_int32(-(x != 0)); }

INLINE vec widen_bfloat16(halves v) { return (vec)((bits)from_halves(v) << 16); }

/* The processor's own instruction would turn subnormal numbers into zero. */
INLINE halves narrow_bfloat16(vec v) {
  const bits raw = (bits)v, nearest = raw + 0x7fff + (raw >> 16 & 1);
  return low_halves((ints)((bits)pick(v != v, (vec)(raw | 0x400000), (vec)nearest) >> 16));
}

/* Whether any of `count` numbers of bfloat16 is subnormal. */
INLINE int has_subnormal(const unsigned short *numbers, long count) {
  typedef unsigned short pairs __attribute__((vector_size(sizeof(vec))));
  ints found = {0};
  ALONG(count / 2,
    pairs both = {0};
    __builtin_memcpy(&both, numbers + 2 * at, 4 * n);
    found |= (ints)((both & 0x7fff) - 1 < 0x7f));
  return any_lane(found) || (count % 2 && (numbers[count - 1] & 0x7fff) - 1u < 0x7f);
}

/* For the input of a product of bfloat16, which takes subnormal numbers for zero anyway. */
INLINE halves narrow_factor(vec v) {
#if LANES == 16 && defined(__AVX512BF16__)
  return UNARY(halves, "vcvtneps2bf16", v);
#else
  return narrow_bfloat16(v);
#endif
}

#if LANES == 16 || (LANES == 8 && defined(__F16C__))
INLINE vec widen_float16(halves v) { return UNARY(vec, "vcvtph2ps", v); }

INLINE halves narrow_float16(vec v) {
  halves result;
  __asm__("vcvtps2ph $0, %1, %0" : "=v"(result) : "v"(v));
  return result;
}
#elif defined(__aarch64__)
INLINE vec widen_float16(halves v) {
  vec result;
  __asm__("fcvtl %0.4s, %1.4h" : "=w"(result) : "w"(v));
  return result;
}

INLINE halves narrow_float16(vec v) {
  halves result;
  __asm__("fcvtn %0.4h, %1.4s" : "=w"(result) : "w"(v));
  return result;
}
#else
INLINE vec widen_float16(halves v) {
  vec result;
  for (int lane = 0; lane < LANES; lane++) result[lane] = from_float16(v[lane]);
  return result;
}

INLINE halves narrow_float16(vec v) {
  halves result;
  for (int lane = 0; lane < LANES; lane++) result[lane] = to_float16(v[lane]);
  return result;
}
#endif

/* `add_pair_products` takes each lane as two signed 16-bit integers, and adds both products to the
   lane's sum. None of these instructions saturates. */
#if LANES == 16 && defined(__AVX512VNNI__) || LANES == 8 && defined(__AVX512VNNI__) && defined(__AVX512VL__)
#define VNNI(instruction) instruction " %2, %1, %0"
#elif LANES == 8 && defined(__AVXVNNI__)
#define VNNI(instruction) "%{vex%} " instruction " %2, %1, %0"
#endif
#if defined(VNNI)
#define HAS_PAIR_PRODUCTS
INLINE ints add_pair_products(ints sum, ints a, ints b) {
  __asm__(VNNI("vpdpwssd") : "+v"(sum) : "v"(a), REGISTER_OR_MEMORY(b));
  return sum;
}
#elif LANES == 16 && defined(__AVX512BW__) || LANES == 8 && defined(__AVX2__)
#define HAS_PAIR_PRODUCTS
INLINE ints add_pair_products(ints sum, ints a, ints b) {
  ints products;
  __asm__("vpmaddwd %2, %1, %0" : "=v"(products) : "v"(a), "v"(b));
  /* The compiler would otherwise put off the additions, and run out of registers. */
  __asm__("vpaddd %1, %0, %0" : "+v"(sum) : "v"(products));
  return sum;
}
#elif LANES == 4 && defined(__SSE2__)
#define HAS_PAIR_PRODUCTS
INLINE ints add_pair_products(ints sum, ints a, ints b) {
  __asm__("pmaddwd %1, %0" : "+x"(a) : "x"(b));
  return (ints)((bits)sum + (bits)a);
}
#endif

/* sum + a * b, for an a that is an unsigned byte and a b of 16 bits. */
INLINE ints add_small_product(ints sum, ints a, ints b) {
#ifdef HAS_PAIR_PRODUCTS
  return add_pair_products(sum, a, b);
#else
  return (ints)((bits)sum + (bits)(a * b));
#endif
}
