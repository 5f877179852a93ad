/* What the files of factors/ share to read the left side and to pack the right. */

/* The four bytes at p, in every lane. */
INLINE ints splat_word(const char *p) {
  int word;
  __builtin_memcpy(&word, p, 4);
  return splat_int32(word);
}

INLINE ints load_words(const char *p, long vector) { return (ints)load((const float *)p + vector * LANES); }

/* The bits of `n` neighbours in a row, from element `first` on, then zeros. */
INLINE ints neighbours(const struct packing *p, const void *elements, long first, long n) {
  const unsigned char *narrow = (const unsigned char *)elements + first;
  const unsigned short *middle = (const unsigned short *)elements + first;
  if (n <= 0) return (ints){0};
  const int *whole = (const int *)elements + first;
  if (p->n_stride == 1)
    return p->bits <= 8 ? load_uint8(narrow, n) : p->bits == 16 ? load_uint16(middle, n) : load_int32(whole, n);
  int lanes[LANES] = {0};
  if (p->bits <= 8)
    for (long i = 0; i < n; i++) lanes[i] = narrow[i * p->n_stride];
  else if (p->bits == 16)
    for (long i = 0; i < n; i++) lanes[i] = middle[i * p->n_stride];
  else
    for (long i = 0; i < n; i++) lanes[i] = whole[i * p->n_stride];
  return load_int32(lanes, LANES);
}

/* Packs one run, from element `first` on, with `group` rows side by side in each word. */
INLINE char *pack_words(const struct packing *p, char *to, const void *elements, long first,
                        long columns, const int group, ints (*encode)(const struct packing *, ints)) {
  for (long k = 0; k < p->run; k += group, to += 4 * p->width)
    for (long j = 0; j < p->width; j += LANES) {
      bits word = {0};
      for (long row = k; row < least(k + group, p->run); row++) {
        const long at = first + row * p->k_stride + j * p->n_stride;
        const ints field = encode(p, neighbours(p, elements, at, least(columns - j, LANES)));
        word |= (bits)field << (int)(32 / group * (row - k));
      }
      store((float *)to + j, (vec)word);
    }
  return to;
}
