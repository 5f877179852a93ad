/* Winograd's F(2 x 2, 3 x 3) and F(4 x 4, 3 x 3). A patch of (size + 2)^2 inputs is transformed,
   each of its points takes one matrix product over the channels, and the sums are transformed
   back. Each transform is a one-dimensional one down the columns and then along the rows. */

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
  if (y < 0 || y >= p->in_height || x < 0 || x >= p->in_width) return j->zeros;
  return j->input + ((image * p->in_height + y) * p->in_width + x) * p->channels;
}

INLINE void transform_input(const struct winograd_job *j, float *to, struct patch at, int size,
                            int group) {
  const int side = size + 2;
  const long apart = j->input_point, channels = j->p->channels;
  const float *pixels[6][6];
  for (int y = 0; y < side; y++)
    for (int x = 0; x < side; x++) pixels[y][x] = pixel(j, at.image, at.y + y, at.x + x);
  for (long c = 0; c < channels; c += LANES) {
    vec half[6][6], line[6];
    UNROLL for (int x = 0; x < side; x++) {
      UNROLL for (int y = 0; y < side; y++) line[y] = load(pixels[y][x] + c);
      input_line(&half[0][x], 6, line, size);
    }
    UNROLL for (int y = 0; y < side; y++) {
      input_line(line, 1, half[y], size);
      UNROLL for (int x = 0; x < side; x++) {
        float *point = to + (y * side + x) * apart;
        if (group == 1) store(point + c, line[x]);
        else store_half((unsigned short *)point + c, narrow_factor(line[x]), LANES);
      }
    }
  }
}

/* The transforms would spread an infinity or a NaN over the patch, so it is summed directly. */
static __attribute__((noinline)) void sum_directly(const struct winograd_job *j, float *to,
                                                   struct patch at, long column, long columns) {
  const long size = j->p->size, channels = j->p->channels;
  for (long place = 0; place < size * size; place++)
    for (long n = 0; n < columns; n++) {
      vec sum = {0};
      for (int tap = 0; tap < 9; tap++) {
        const float *weights = j->filter + ((column + n) * 9 + tap) * channels;
        const float *from =
            pixel(j, at.image, at.y + place / size + tap / 3, at.x + place % size + tap % 3);
        for (long c = 0; c < channels; c += LANES) sum += load(from + c) * load(weights + c);
      }
      to[place * WIDEST * LANES + n] = sum_across(sum)[0];
    }
}

INLINE void transform_output(const struct winograd_job *j, const float *sums, struct patch at,
                             long column, long columns, int size) {
  const struct winograd *p = j->p;
  const int side = size + 2;
  const long apart = j->sum_point / LANES;
  vec out[16][WIDEST], total = {0};
  for (long v = 0; v * LANES < columns; v++) {
    vec half[4][6];
    UNROLL for (int x = 0; x < side; x++)
      output_line(&half[0][x], 6, (const vec *)sums + v + x * apart, side * apart, size);
    UNROLL for (int y = 0; y < size; y++) output_line(&out[y * size][v], WIDEST, half[y], 1, size);
    /* Every point goes into one of the corners, so those show any infinity or NaN. */
    total += out[0][v] + out[size - 1][v] + (out[size * size - size][v] + out[size * size - 1][v]);
  }
  if (sum_across(total * 0)[0] != 0) sum_directly(j, (float *)out, at, column, columns);
  for (long y = 0; y < least(size, p->out_height - at.y); y++)
    p->finish(j->arg, (float *)out[y * size], WIDEST * LANES,
              (at.image * p->out_height + at.y + y) * p->out_width + at.x,
              least(size, p->out_width - at.x), column, columns);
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
