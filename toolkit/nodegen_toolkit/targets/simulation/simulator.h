/* What the C of every simulator uses. */

#ifdef __AVX2__
#include <immintrin.h>
#endif

/* An element at any byte of a memory. */
#define AT(type, pointer) (((struct __attribute__((packed)) { type value; } *)(pointer))->value)

/* No memory is as long as this, and a range of that many entries does not wrap around. */
#define LONGEST (1L << 42)

/* Why an access fails. */
enum { OUTSIDE = 1, UNWRITTEN };

struct range { long start, end; };
#define NO_RANGE ((struct range){__LONG_MAX__, -__LONG_MAX__})

INLINE struct range spanning(struct range a, struct range b) {
  return (struct range){least(a.start, b.start), greatest(a.end, b.end)};
}

/* The latest of the instructions that are noted for some cells, leaving out the one at `own`. */
INLINE int latest_in(const int *positions, long first, long end, int own) {
  int latest = 0;
  for (long cell = first; cell < end; cell++) {
    const int position = positions[cell] == own ? 0 : positions[cell];
    latest = position > latest ? position : latest;
  }
  return latest;
}

INLINE int are_all_set(const unsigned char *marks, long first, long end) {
  unsigned char all = 1;
  for (long cell = first; cell < end; cell++) all &= marks[cell];
  return all;
}

#ifdef __AVX2__
INLINE __m256i widened_bytes(const unsigned char *bytes, int is_signed) {
  const __m128i loaded = _mm_loadu_si128((const __m128i *)bytes);
  return is_signed ? _mm256_cvtepi8_epi16(loaded) : _mm256_cvtepu8_epi16(loaded);
}

/* Adds the neighbours within each of two vectors, and interleaves those sums. */
INLINE __m256i folded_words(__m256i a, __m256i b) {
  return _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

INLINE __m256i folded_pairs(__m256i a, __m256i b) {
  return _mm256_add_epi32(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
}

/* The sum of the elements of each of eight vectors. */
INLINE __m256i sums_of_eight(const __m256i *v) {
  const __m256i low = folded_pairs(folded_words(v[0], v[1]), folded_words(v[2], v[3]));
  const __m256i high = folded_pairs(folded_words(v[4], v[5]), folded_words(v[6], v[7]));
  return _mm256_add_epi32(_mm256_blend_epi32(low, high, 0xf0),
                          _mm256_permute2x128_si256(low, high, 0x21));
}
#endif

/* Multiplies each of `count` rows of bytes by one vector. Compilers do this a row at a time, and
   then spend most of it on adding up each row's lanes. */
INLINE void dot_products(int *totals, const unsigned char *const *rows, long count,
                         const unsigned char *vector, long length, int are_rows_signed,
                         int is_vector_signed) {
  long wide_rows = 0, wide_length = 0;
#ifdef __AVX2__
  wide_rows = count / 8 * 8, wide_length = greatest(length, 0) / 16 * 16;
  UNROLL for (long top = 0; top < wide_rows; top += 8) {
    __m256i sums[8] = {0};
    for (long at = 0; at < wide_length; at += 16) {
      const __m256i shared = widened_bytes(vector + at, is_vector_signed);
      UNROLL for (int row = 0; row < 8; row++) {
        const __m256i own = widened_bytes(rows[top + row] + at, are_rows_signed);
        sums[row] = _mm256_add_epi32(sums[row], _mm256_madd_epi16(own, shared));
      }
    }
    _mm256_storeu_si256((__m256i *)(totals + top), sums_of_eight(sums));
  }
#endif
  for (long row = wide_length < length ? 0 : wide_rows; row < count; row++) {
    int total = row < wide_rows ? totals[row] : 0;
    for (long at = row < wide_rows ? wide_length : 0; at < length; at++)
      total += (are_rows_signed ? (signed char)rows[row][at] : rows[row][at]) *
               (is_vector_signed ? (signed char)vector[at] : vector[at]);
    totals[row] = total;
  }
}
