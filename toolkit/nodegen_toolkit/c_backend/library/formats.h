/* The element types that C lacks, held as their bits. `from_` gives a float, or a byte for an
   integer type, and `to_` takes one. They give the bits that NumPy and ml_dtypes do, and have no
   branch that would keep a loop from being vectorized. */

INLINE unsigned bits_of_float(float x) { return (union { float x; unsigned raw; }){x}.raw; }
INLINE float float_of_bits(unsigned raw) { return (union { unsigned raw; float x; }){raw}.x; }

#define FLOAT_SIGN 0x80000000u
#define FLOAT_INFINITY 0x7f800000u
#define FLOAT_NAN 0x7fc00000u

INLINE unsigned either(int condition, unsigned a, unsigned b) { return b ^ ((a ^ b) & -condition); }

/* From a format with so many digits after the point and that bias, both without the sign. */
INLINE unsigned decoded_size(unsigned code, int digits, int bias) {
  const float subnormal = (int)code * float_of_bits((128 - bias - digits) << 23);
  const unsigned normal = (code << (23 - digits)) + ((127 - bias) << 23);
  return either(code >> digits == 0, bits_of_float(subnormal), normal);
}

/* The other way, to the nearest and then to even. The exponent goes on past the format's. */
INLINE unsigned encoded_size(unsigned size, int digits, int bias) {
  const int dropped = 23 - digits;
  const unsigned shifter = (128 - bias + dropped) << 23;
  const unsigned subnormal = bits_of_float(float_of_bits(size) + float_of_bits(shifter)) - shifter;
  const unsigned rounded = size + (1 << (dropped - 1)) - 1 + (size >> dropped & 1);
  return either(size < (128u - bias) << 23, subnormal, (rounded - ((127 - bias) << 23)) >> dropped);
}

INLINE unsigned at_most(unsigned code, unsigned limit) { return code < limit ? code : limit; }

INLINE float from_float16(unsigned short code) {
  const unsigned size = code & 0x7fff, special = FLOAT_INFINITY | size << 13;
  const unsigned raw = either(size >= 0x7c00, special, decoded_size(size, 10, 15));
  return float_of_bits(raw | (code & 0x8000u) << 16);
}

INLINE unsigned short to_float16(float x) {
  const unsigned raw = bits_of_float(x), size = raw & ~FLOAT_SIGN, payload = size >> 13 & 0x3ff;
  const unsigned number = at_most(encoded_size(size, 10, 15), 0x7c00);
  const unsigned nan = 0x7c00 | payload | (payload == 0);
  return either(size > FLOAT_INFINITY, nan, number) | (raw >> 16 & 0x8000);
}

/* The float between is rounded to odd, so that only the second rounding counts. */
INLINE unsigned short double_to_float16(double x) {
  const float near = x;
  const unsigned towards_zero = bits_of_float(near) - (__builtin_fabs(near) > __builtin_fabs(x));
  return to_float16(float_of_bits(towards_zero | (near != x)));
}

INLINE float from_bfloat16(unsigned short code) { return float_of_bits((unsigned)code << 16); }

INLINE unsigned short to_bfloat16(float x) {
  const unsigned raw = bits_of_float(x), rounded = raw + 0x7fff + (raw >> 16 & 1);
  return either((raw & ~FLOAT_SIGN) > FLOAT_INFINITY, (raw & FLOAT_SIGN) | FLOAT_NAN, rounded) >> 16;
}

INLINE float from_float8_e4m3fn(unsigned char code) {
  const unsigned size = code & 0x7f, raw = either(size == 0x7f, FLOAT_NAN, decoded_size(size, 3, 7));
  return float_of_bits(raw | (code & 0x80u) << 24);
}

INLINE unsigned char to_float8_e4m3fn(float x) {
  const unsigned raw = bits_of_float(x);
  return at_most(encoded_size(raw & ~FLOAT_SIGN, 3, 7), 0x7f) | (raw >> 24 & 0x80);
}

INLINE float from_float8_e5m2(unsigned char code) {
  return from_float16(either((code & 0x7f) > 0x7c, (code & 0x80) | 0x7e, code) << 8);
}

INLINE unsigned char to_float8_e5m2(float x) {
  const unsigned raw = bits_of_float(x), size = raw & ~FLOAT_SIGN;
  const unsigned number = at_most(encoded_size(size, 2, 15), 0x7c);
  return either(size > FLOAT_INFINITY, 0x7e, number) | (raw >> 24 & 0x80);
}

/* These have NaN where others have a negative zero. */
#define UNSIGNED_ZERO(name, digits, bias) \
  INLINE float from_##name(unsigned char code) { \
    const unsigned raw = either(code == 0x80, FLOAT_NAN, decoded_size(code & 0x7f, digits, bias)); \
    return float_of_bits(raw | (code & 0x80u) << 24); \
  } \
  INLINE unsigned char to_##name(float x) { \
    const unsigned raw = bits_of_float(x), size = encoded_size(raw & ~FLOAT_SIGN, digits, bias); \
    return at_most(size, 0x80) | either(size - 1 < 0x7f, raw >> 24 & 0x80, 0); \
  }
UNSIGNED_ZERO(float8_e4m3fnuz, 3, 8)
UNSIGNED_ZERO(float8_e5m2fnuz, 2, 16)

INLINE float from_float8_e8m0fnu(unsigned char code) {
  return float_of_bits((unsigned)code << 23 | ((code == 0) | (code == 0xff)) << 22);
}

/* A tie goes up. Zero and negative numbers are NaN. */
INLINE unsigned char to_float8_e8m0fnu(float x) {
  const unsigned raw = bits_of_float(x), code = (raw + 0x400000 - (raw == 0x400000)) >> 23;
  return either(raw - 1 < FLOAT_INFINITY, code, 0xff);
}

INLINE float from_float4_e2m1fn(unsigned char code) {
  return float_of_bits(decoded_size(code & 7, 1, 1) | (unsigned)(code > 7) << 31);
}

/* It saturates. NaN becomes the zero of the other sign. */
INLINE unsigned char to_float4_e2m1fn(float x) {
  const unsigned raw = bits_of_float(x), size = raw & ~FLOAT_SIGN;
  return either(size > FLOAT_INFINITY, 8, at_most(encoded_size(size, 1, 1), 7)) ^ (raw >> 28 & 8);
}

#define SHORT_INTEGERS(width) \
  INLINE unsigned char from_uint##width(unsigned char code) { return code % (1 << width); } \
  INLINE signed char from_int##width(unsigned char code) { \
    return (from_uint##width(code) ^ 1 << (width - 1)) - (1 << (width - 1)); \
  } \
  INLINE unsigned char to_uint##width(unsigned char x) { return x % (1 << width); } \
  INLINE unsigned char to_int##width(signed char x) { return to_uint##width(x); }
SHORT_INTEGERS(4)
SHORT_INTEGERS(2)
