/* For loops whose accesses are checked beforehand. It needs a machine of 64 bits. */

#ifdef __AVX2__
#include <immintrin.h>
#endif

/* No memory is as long as this. */
#define LONGEST (1L << 42)

struct range { long start, end; };
#define NO_RANGE ((struct range){__LONG_MAX__, -__LONG_MAX__})

INLINE struct range spanning(struct range a, struct range b) {
  return (struct range){least(a.start, b.start), greatest(a.end, b.end)};
}

struct state;
typedef int touch_fn(struct state *s, uint64 at, uint64 bytes);
struct axis { long count, step; };

static int touch_rows(struct state *s, touch_fn *touch, long at, long size, const struct axis *axes,
                      int rank) {
  for (long turn = 0; turn < axes->count; turn++, at += axes->step)
    if (rank == 1 ? touch(s, at, size) : touch_rows(s, touch, at, size, axes + 1, rank - 1)) return 1;
  return 0;
}

/* Touches `size` bytes at each point of a box, whose axes all have a turn. An axis whose ranges
   meet or overlap only makes them longer. The `hull`, if there is one, grows to hold the box. */
static __attribute__((noinline, unused)) int touch_box(struct state *s, touch_fn *touch, long at,
    long size, struct axis *axes, int rank, struct range *hull) {
  long extent = size;
  for (int axis = 0; axis < rank; axis++) {
    long reach;
    if (__builtin_mul_overflow(axes[axis].count - 1, axes[axis].step, &reach) || reach > LONGEST ||
        reach < -LONGEST)
      return OUTSIDE;
    const struct axis sorted = {axes[axis].count, reach ? __builtin_labs(axes[axis].step) : 0};
    at += least(reach, 0), extent += __builtin_labs(reach);
    int place = axis;
    for (; place && axes[place - 1].step < sorted.step; place--) axes[place] = axes[place - 1];
    axes[place] = sorted;
  }
  if (hull) *hull = spanning(*hull, (struct range){at, at + extent});
  for (; rank && axes[rank - 1].step <= size; rank--)
    size += (axes[rank - 1].count - 1) * axes[rank - 1].step;
  return rank ? touch_rows(s, touch, at, size, axes, rank) : touch(s, at, size);
}

/* The latest of the instructions that are noted for some cells, leaving out the one at `own`. */
INLINE int latest_in(const int *positions, long first, long end, int own) {
  int latest = 0;
  for (long cell = first; cell < end; cell++) {
    const int position = own && positions[cell] == own ? 0 : positions[cell];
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
/* Sixteen bytes from each of two places, one in each half of a vector. */
INLINE __m256i two_rows(const unsigned char *low, const unsigned char *high) {
  return _mm256_inserti128_si256(_mm256_castsi128_si256(_mm_loadu_si128((const __m128i *)low)),
                                 _mm_loadu_si128((const __m128i *)high), 1);
}

/* Every other byte as 16 bits. */
INLINE __m256i even_bytes(__m256i bytes, int is_signed) {
  return is_signed ? _mm256_srai_epi16(_mm256_slli_epi16(bytes, 8), 8)
                   : _mm256_and_si256(bytes, _mm256_set1_epi16(255));
}

INLINE __m256i odd_bytes(__m256i bytes, int is_signed) {
  return is_signed ? _mm256_srai_epi16(bytes, 8) : _mm256_srli_epi16(bytes, 8);
}

/* The sum of each four products of bytes. */
INLINE __m256i sums_of_four(__m256i a, int is_a_signed, __m256i b, int is_b_signed) {
  if (!is_a_signed || !is_b_signed)
    return _mm256_add_epi32(_mm256_madd_epi16(even_bytes(a, is_a_signed), even_bytes(b, is_b_signed)),
                            _mm256_madd_epi16(odd_bytes(a, is_a_signed), odd_bytes(b, is_b_signed)));
  /* A signed byte is its low seven bits less its top one. Two products can add up to 32768, which
     16 bits hold only once it is negated. */
  const __m256i low = _mm256_set1_epi8(127);
  const __m256i negated = _mm256_sub_epi16(_mm256_maddubs_epi16(_mm256_andnot_si256(low, b), a),
                                           _mm256_maddubs_epi16(_mm256_and_si256(low, b), a));
  return _mm256_madd_epi16(negated, _mm256_set1_epi16(-1));
}

/* Adds the neighbours within each of two vectors, and interleaves those sums. */
INLINE __m256i folded_words(__m256i a, __m256i b) {
  return _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
}

INLINE __m256i folded_pairs(__m256i a, __m256i b) {
  return _mm256_add_epi32(_mm256_unpacklo_epi64(a, b), _mm256_unpackhi_epi64(a, b));
}
#endif

/* Multiplies each of `count` rows of bytes by one vector. Compilers do this a row at a time, and
   then spend most of it on adding up each row's lanes. */
INLINE void dot_products(int *totals, const unsigned char *const *rows, long count,
                         const unsigned char *vector, long length, int are_rows_signed,
                         int is_vector_signed) {
  long wide_rows = 0, wide_length = 0;
#ifdef __AVX2__
  wide_rows = count / 8 * 8, wide_length = length / 16 * 16;
  UNROLL for (long top = 0; top < wide_rows; top += 8) {
    __m256i sums[4] = {0};
    for (long at = 0; at < wide_length; at += 16) {
      const __m256i shared = two_rows(vector + at, vector + at);
      UNROLL for (int row = 0; row < 4; row++) {
        const __m256i own = two_rows(rows[top + row] + at, rows[top + row + 4] + at);
        sums[row] = _mm256_add_epi32(sums[row],
                                     sums_of_four(own, are_rows_signed, shared, is_vector_signed));
      }
    }
    _mm256_storeu_si256((__m256i *)(totals + top), folded_pairs(folded_words(sums[0], sums[1]),
                                                                folded_words(sums[2], sums[3])));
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
