/* Winograd's F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3). A patch of (size + 2)^2 inputs is transformed,
   each of its points takes one matrix product over the channels, and the sums are transformed
   back. Each transform is a one-dimensional one down the columns and then along the rows.

   So each result is rounded in proportion to its whole patch, where a direct sum is rounded in
   proportion to its own terms. Two checks find the results for which that matters, and those are
   summed directly: one looks at the inputs, and one at the sums. */

/* How many times the magnitude of one window a patch may have, in float32 and in bfloat16. Evenly
   spread numbers give 4, or 1.8 in a small patch. */
#define MOST_CONTRAST(group) ((group) == 1 ? 128 : 16)
/* A result is summed again if it is below a floor, which is a share of the magnitude of its points.
   One faint result in a patch is chance, and has the low floor. Several in a channel show that a
   large term has cancelled, and have the high one. */
#define LOW_FLOOR 0x1p-16f
#define FAINT(size) ((size) == 4 ? 0x1p-11f : 0x1p-9f)
#define HIGH_FLOOR(size) (8 * FAINT(size))

INLINE void filter_line(vec *to, int apart, vec a, vec b, vec c, int size) {
  if (size == 2) {
    to[0] = a, to[3 * apart] = c;
    to[apart] = (a + c + b) * 0.5f, to[2 * apart] = (a + c - b) * 0.5f;
    return;
  }
  to[0] = a * 0.25f, to[5 * apart] = c;
  to[apart] = (a + c + b) * (-1.f / 6), to[2 * apart] = (a + c - b) * (-1.f / 6);
  to[3 * apart] = (a + 4 * c + 2 * b) * (1.f / 24);
  to[4 * apart] = (a + 4 * c - 2 * b) * (1.f / 24);
}

INLINE void input_line(vec *to, long apart, const vec *d, int size) {
  if (size == 2) {
    to[0] = d[0] - d[2], to[apart] = d[1] + d[2];
    to[2 * apart] = d[2] - d[1], to[3 * apart] = d[1] - d[3];
    return;
  }
  vec even = d[4] - 4 * d[2], odd = d[3] - 4 * d[1], near = d[4] - d[2], far = d[3] - d[1];
  to[0] = 4 * (d[0] - d[2]) + near, to[5 * apart] = d[5] - d[3] - 4 * far;
  to[apart] = even + odd, to[2 * apart] = even - odd;
  to[3 * apart] = near + 2 * far, to[4 * apart] = near - 2 * far;
}

INLINE void output_line(vec *to, long apart, const vec *m, long from_apart, int size) {
  vec sum = m[from_apart] + m[2 * from_apart], gap = m[from_apart] - m[2 * from_apart];
  if (size == 2) {
    to[0] = m[0] + sum, to[apart] = gap - m[3 * from_apart];
    return;
  }
  vec far_sum = m[3 * from_apart] + m[4 * from_apart];
  vec far_gap = m[3 * from_apart] - m[4 * from_apart];
  to[0] = m[0] + sum + far_sum, to[apart] = gap + 2 * far_gap;
  to[2 * apart] = sum + 4 * far_sum, to[3 * apart] = gap + 8 * far_gap + m[5 * from_apart];
}

/* The sum of a line's absolute values, with the last one weighted. */
INLINE vec line_magnitude(const vec *line, long apart, float last, int size) {
  vec total = v_abs(line[0]);
  UNROLL for (int i = 1; i <= size; i++) total += v_abs(line[i * apart]);
  return total + v_abs(line[(size + 1) * apart]) * last;
}

struct filter_job {
  const struct factors *factors;
  const struct winograd *p;
  float *to;
  const struct weights *from;
};

/* One panel, laid out as [point][channel][width], where bfloat16 has two channels in a word. */
static void filter_task(void *job, long panel, long worker) {
  const struct filter_job *j = job;
  const long size = j->p->size, side = size + 2, channels = j->p->channels, width = j->p->width;
  const long group = j->factors->group, point_words = channels / group * width;
  const float *filter = j->from->elements;
  for (long c = 0; c < channels; c += LANES)
    for (long column = 0; column < width; column += LANES) {
      const long output = panel * width + column, outputs = least(j->p->outputs - output, LANES);
      vec taps[9][LANES], half[6][3], points[36];
      for (int tap = 0; tap < 9; tap++) {
        const float *from = outputs > 0 ? filter + (output * 9 + tap) * channels + c : filter;
        transpose((float *)taps[tap], LANES, from, 9 * channels, outputs, LANES, LANES);
      }
      for (long i = 0; i < LANES; i++) {
        for (int x = 0; x < 3; x++)
          filter_line(&half[0][x], 3, taps[x][i], taps[3 + x][i], taps[6 + x][i], size);
        for (int y = 0; y < side; y++)
          filter_line(points + y * side, 1, half[y][0], half[y][1], half[y][2], size);
        float *to = j->to + panel * side * side * point_words + (c + i) / group * width + column;
        for (int point = 0; point < side * side; point++, to += point_words) {
          const bits rounded = (bits)from_halves(narrow_factor(points[point]));
          store(to, group == 1 ? points[point] : (vec)(i % 2 ? (bits)load(to) | rounded << 16 : rounded));
        }
      }
    }
}

/* `p` need only have its first four fields, which describe the filter. */
void pack_winograd(const struct factors *factors, const struct winograd *p, void *to,
                   const struct weights *from, long threads) {
  struct filter_job job = {factors, p, to, from};
  parallel(filter_task, &job, parts(p->outputs, p->width), threads);
}

struct winograd_job {
  const struct winograd *p;
  void **arg;
  const float *input, *filter, *packed, *zeros;
  float *spaces;
  long space, down, across, panels;
  long input_point, sum_point; /* how far apart the points of a patch are */
};

struct patch {
  int image, y, x;
};

INLINE struct patch patch_at(const struct winograd_job *j, long index, int size) {
  long line = index / j->across;
  return (struct patch){line / j->down, line % j->down * size, index % j->across * size};
}

INLINE void advance(const struct winograd *p, struct patch *at, int size) {
  if ((at->x += size) < p->out_width) return;
  at->x = 0;
  if ((at->y += size) >= p->out_height) at->y = 0, at->image++;
}

INLINE const float *pixel(const struct winograd_job *j, long image, long y, long x) {
  const struct winograd *p = j->p;
  y -= p->top, x -= p->left;
  if ((unsigned long)y >= p->in_height || (unsigned long)x >= p->in_width) return j->zeros;
  return j->input + ((image * p->in_height + y) * p->in_width + x) * p->channels;
}

/* The sum of the absolute values in a square of `side` pixels, from (y, x) of a patch on. */
INLINE float magnitude(const struct winograd_job *j, struct patch at, long y, long x, int side) {
  vec total = {0};
  for (int i = 0; i < side * side; i++) {
    const float *from = pixel(j, at.image, at.y + y + i / side, at.x + x + i % side);
    vec part = {0};
    for (long c = 0; c < j->p->channels; c += LANES) part += v_abs(load(from + c));
    total += part;
  }
  return sum_across(total)[0];
}

/* Whether some window's magnitude is below `floor`. One of zeros is left to the check of sums. */
static __attribute__((noinline)) int has_faint_window(const struct winograd_job *j, struct patch at,
                                                      float floor) {
  for (long y = 0; y < least(j->p->size, j->p->out_height - at.y); y++)
    for (long x = 0; x < least(j->p->size, j->p->out_width - at.x); x++) {
      const float window = magnitude(j, at, y, x, 3);
      if (0 < window && window < floor) return 1;
    }
  return 0;
}

INLINE void transform_input(const struct winograd_job *j, float *to, struct patch at, int size,
                            int group) {
  const int side = size + 2, middle = size / 2;
  const long apart = j->input_point, channels = j->p->channels;
  const float *pixels[6][6];
  for (int y = 0; y < side; y++)
    for (int x = 0; x < side; x++) pixels[y][x] = pixel(j, at.image, at.y + y, at.x + x);
  vec total = {0}, centre[4] = {0};
  for (long c = 0; c < channels; c += LANES) {
    vec half[6][6], line[6];
    /* Unrolled, the loops over lines would run out of registers. */
    for (int x = 0; x < side; x++) {
      UNROLL for (int y = 0; y < side; y++) line[y] = load(pixels[y][x] + c);
      input_line(&half[0][x], 6, line, size);
      total += line_magnitude(line, 1, 1, size);
    }
    UNROLL for (int i = 0; i < 4; i++) centre[i] += v_abs(load(pixels[middle + i / 2][middle + i % 2] + c));
    for (int y = 0; y < side; y++) {
      input_line(line, 1, half[y], size);
      UNROLL for (int x = 0; x < side; x++) {
        float *point = to + (y * side + x) * apart;
        if (group == 1) store(point + c, line[x]);
        else store_half((unsigned short *)point + c, narrow_factor(line[x]), LANES);
      }
    }
  }
  /* Every window has one of the central pixels, which mostly shows that it is not faint. A small
     patch needs only the first of them, and so does the side of a patch that the edge cuts short. */
  const float floor = sum_across(total)[0] / MOST_CONTRAST(group);
  const int rows = 1 + (size == 4 && at.y + 3 < j->p->out_height);
  const int columns = 1 + (size == 4 && at.x + 3 < j->p->out_width);
  int is_doubtful = 0;
  UNROLL for (int i = 0; i < 4; i++)
    if (i / 2 < rows && i % 2 < columns) is_doubtful |= sum_across(centre[i])[0] < floor;
  /* A NaN in one point fails the check of all the patch's sums. */
  if (is_doubtful && has_faint_window(j, at, floor)) *to = __builtin_nanf("");
}

/* Which results are below their floors. A floor that is infinite or NaN fails them all. */
INLINE ints fails(vec results, vec floors) { return ~(v_abs(results) - floors >= 0); }

INLINE float sum_directly(const struct winograd_job *j, const float *const *taps, long output) {
  const long channels = j->p->channels;
  const float *weights = j->filter + output * 9 * channels;
  vec sums[9] = {0}, total = {0};
  for (long c = 0; c < channels; c += LANES)
    UNROLL for (int i = 0; i < 9; i++) sums[i] += load(taps[i] + c) * load(weights + i * channels + c);
  UNROLL for (int i = 0; i < 9; i++) total += sums[i];
  return sum_across(total)[0];
}

/* Works out again those results of the pixel (y, x) of a patch that fail the check of sums. */
static __attribute__((noinline)) void mend(const struct winograd_job *j, vec *results, const vec *floors,
                                           struct patch at, long y, long x, long column, long columns) {
  const float *taps[9];
  for (int i = 0; i < 9; i++) taps[i] = pixel(j, at.image, at.y + y + i / 3, at.x + x + i % 3);
  const int is_blank = magnitude(j, at, y, x, 3) == 0;
  for (long v = 0; v * LANES < columns; v++) {
    /* A finite floor shows that the weights are finite, so that zeros give zero. */
    const ints is_zero = (floors[v] < INF) & -is_blank, is_wrong = fails(results[v], floors[v]) & ~is_zero;
    results[v] = pick(is_zero, splat(0), results[v]);
    if (any_lane(is_wrong))
      for (long i = 0; i < least(columns - v * LANES, LANES); i++)
        if (is_wrong[i]) results[v][i] = sum_directly(j, taps, column + v * LANES + i);
  }
}

INLINE void transform_output(const struct winograd_job *j, const float *sums, struct patch at,
                             long column, long columns, int size) {
  const struct winograd *p = j->p;
  const int side = size + 2;
  const long apart = j->sum_point / LANES;
  const long height = least(size, p->out_height - at.y), width = least(size, p->out_width - at.x);
  /* The filter's transform scales all points of a large patch down but the last. */
  const float last = size == 4 ? 0.25f : 1;
  vec out[16][WIDEST], floors[WIDEST];
  ints failures = {0};
  for (long v = 0; v * LANES < columns; v++) {
    vec half[4][6], magnitudes[6], faintest = splat(INF);
    for (int x = 0; x < side; x++) {
      const vec *points = (const vec *)sums + v + x * apart;
      magnitudes[x] = line_magnitude(points, side * apart, last, size);
      output_line(&half[0][x], 6, points, side * apart, size);
    }
    /* The transform gains at most 64, so this is infinite wherever a result may overflow. */
    const vec bound = line_magnitude(magnitudes, 1, last, size) * 64, faint = bound * (FAINT(size) / 64);
    ints faint_count = {0};
    for (int y = 0; y < height; y++) {
      output_line(&out[y * size][v], WIDEST, half[y], 1, size);
      UNROLL for (int x = 0; x < size; x++)
        if (x < width) {
          const vec result = v_abs(out[y * size + x][v]);
          faintest = smaller(faintest, result), faint_count -= result < faint;
        }
    }
    floors[v] = bound * pick(faint_count > size / 2, splat(HIGH_FLOOR(size) / 64), splat(LOW_FLOOR / 64));
    failures |= fails(faintest, floors[v]);
  }
  if (any_lane(failures))
    for (long y = 0; y < height; y++)
      for (long x = 0; x < width; x++) {
        failures = (ints){0};
        for (long v = 0; v * LANES < columns; v++) failures |= fails(out[y * size + x][v], floors[v]);
        if (any_lane(failures)) mend(j, out[y * size + x], floors, at, y, x, column, columns);
      }
  for (long y = 0; y < height; y++)
    p->finish(j->arg, (float *)out[y * size], WIDEST * LANES,
              (at.image * p->out_height + at.y + y) * p->out_width + at.x, width, column, columns);
}

/* One block of patches by one panel. A worker keeps the block that it transformed last. */
INLINE void winograd_task(const struct winograd_job *j, long task, long worker, int size,
                          int group) {
  const struct winograd *p = j->p;
  const long points = (size + 2) * (size + 2), words = p->channels / group, width = p->width;
  const long patches = p->images * j->down * j->across, block = task / j->panels;
  const long top = patches * block / p->blocks, rows = patches * (block + 1) / p->blocks - top;
  const long column = task % j->panels * width, columns = least(p->outputs - column, width);
  long *held = (long *)(j->spaces + worker * j->space);
  float *inputs = (float *)held + 16, *sums = inputs + points * j->input_point;
  struct patch at = patch_at(j, top, size);
  if (*held != block) {
    *held = block;
    for (long i = 0; i < rows; i++, advance(p, &at, size))
      transform_input(j, inputs + i * words, at, size, group);
  }
  for (long point = 0; point < points; point++)
    multiply_panel(p->factors, sums + point * j->sum_point, width,
                   inputs + point * j->input_point, words, 1, rows,
                   j->packed + (column * points + point * width) * words, words, width, columns);
  at = patch_at(j, top, size);
  for (long i = 0; i < rows; i++, advance(p, &at, size))
    transform_output(j, sums + i * width, at, column, columns, size);
}

static void task_of_2(void *job, long task, long worker) { winograd_task(job, task, worker, 2, 1); }
static void task_of_4(void *job, long task, long worker) { winograd_task(job, task, worker, 4, 1); }
static void task_of_pairs(void *job, long task, long worker) { winograd_task(job, task, worker, 2, 2); }

int winograd(const struct winograd *p, void **arg,
             const float *input, const float *filter, const float *packed) {
  struct winograd_job j = {p, arg, input, filter, packed};
  j.down = parts(p->out_height, p->size), j.across = parts(p->out_width, p->size);
  j.panels = parts(p->outputs, p->width);
  const long rows = parts(p->images * j.down * j.across, p->blocks);
  /* An odd number of cache lines apart, the points do not compete for one set of the cache. */
  j.input_point = (parts(rows * p->channels / p->factors->group, 16) | 1) * 16;
  j.sum_point = (parts(rows * p->width, 16) | 1) * 16;
  j.space = 16 + (p->size + 2) * (p->size + 2) * (j.input_point + j.sum_point);
  const long weights = packed ? 0 : (p->size + 2) * (p->size + 2) * p->channels * j.panels * p->width;
  if (4 * (p->threads * j.space + p->channels + weights) > p->scratch_bytes) return NO_MEMORY;
  j.spaces = p->scratch;
  j.zeros = __builtin_memset(j.spaces + p->threads * j.space, 0, 4 * p->channels);
  if (!packed) {
    float *fresh = j.spaces + p->threads * j.space + p->channels;
    pack_winograd(p->factors, p, fresh, &(struct weights){filter}, p->threads);
    j.packed = fresh;
  }
  for (long i = 0; i < p->threads; i++) *(long *)(j.spaces + i * j.space) = -1;
  task_fn *task = p->factors->group == 2 ? task_of_pairs : p->size == 2 ? task_of_2 : task_of_4;
  parallel(task, &j, p->blocks * j.panels, p->threads);
  return 0;
}
