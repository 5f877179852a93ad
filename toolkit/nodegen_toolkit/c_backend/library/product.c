/* Matrix products: packing the right side, and walking the tiles. */

void pack_panel(const struct packing *p, float *to, const float *from, long columns) {
  const long width = p->width, k_stride = p->k_stride, n_stride = p->n_stride;
  if (n_stride == 1) {
    for (long k = 0; k < p->k; k++)
      for (long j = 0; j < width; j += LANES) {
        long n = least(columns - j, LANES);
        store(to + k * width + j, n > 0 ? load_some(from + k * k_stride + j, n) : splat(0));
      }
  } else if (k_stride == 1) {
    for (long j = 0; j < width; j += LANES)
      for (long k = 0; k < p->k; k += LANES) {
        float *block = to + k * width + j;
        const float *source = from + j * n_stride + k;
        if (j + LANES <= columns && k + LANES <= p->k)
          transpose(block, width, source, n_stride, LANES, LANES, LANES);
        else
          for (long i = 0; i < least(p->k - k, LANES); i++) {
            store(block + i * width, splat(0));
            for (long n = 0; n < least(columns - j, LANES); n++)
              block[i * width + n] = source[n * n_stride + i];
          }
      }
  } else {
    for (long k = 0; k < p->k; k++)
      for (long j = 0; j < width; j++)
        to[k * width + j] = j < columns ? from[k * k_stride + j * n_stride] : 0;
  }
}

struct pack_job {
  const struct packing *p;
  float *to;
  const float *from;
};

static void pack_task(void *job, long task, long worker) {
  const struct pack_job *j = job;
  const struct packing *p = j->p;
  long panels = parts(p->n, p->width), column = task % panels * p->width;
  const float *from = j->from + task / panels * p->k * p->n + column * p->n_stride;
  pack_panel(p, j->to + task * p->k * p->width, from, least(p->n - column, p->width));
}

void pack_matrices(const struct packing *p, float *to, const float *from, long threads) {
  parallel(pack_task, &(struct pack_job){p, to, from}, p->count * parts(p->n, p->width), threads);
}

static void pack(const struct packing *p, float *to, const float *from) {
  pack_matrices(p, to, from, 1);
}

/* Rows are shared out evenly, since a last tile of one or two would leave the processor idle. */
struct split {
  int count, height, taller;
};

INLINE struct split split_rows(int rows, long vectors) {
  int count = vectors == WIDEST ? parts(rows, 6) : parts(rows, TALLEST);
  return (struct split){count, rows / count, rows % count};
}

/* The pace at which `count` tiles, between them, fetch as much as each of them reads. */
INLINE long pace_for(int width, int count) { return least((4 * width + count - 1) / count, 64); }

#define LONGEST_STRETCH 1024

void multiply_panel(float *c, long c_stride, const float *a, long a_stride, long step,
                    long rows, const float *b, long k, long width, long columns) {
  const long vectors = parts(columns, LANES), offset = 0;
  const struct split split = split_rows(rows, vectors);
  const float *starts[TALLEST];
  struct tile t = {starts, &offset, 1, 0, k, step, b, width, c, c_stride, 0,
                   (const char *)(b + k * width), pace_for(width, split.count)};
  for (int i = 0; i < split.count; i++) {
    long height = split.height + (i < split.taller);
    for (int row = 0; row < TALLEST; row++) starts[row] = a + row * a_stride;
    for (long done = 0; done < k; done += LONGEST_STRETCH) {
      t.start = done * step, t.length = least(k - done, LONGEST_STRETCH);
      t.b = b + done * width, t.resume = done > 0;
      tiles[vectors - 1][height - 1](&t);
    }
    a += height * a_stride, t.c += height * c_stride;
  }
}

static void multiply(const struct packing *p, float *c, long c_stride,
                     const float *a, long a_stride, long step, long rows, const float *b) {
  for (long column = 0; column < p->n; column += p->width)
    multiply_panel(c + column, c_stride, a, a_stride, step, rows, b + column * p->k, p->k,
                   p->width, least(p->n - column, p->width));
}

struct product_job {
  const struct product *p;
  void **arg;
  const float *left, *packed;
  char *spaces;
  long space_bytes, block_rows, panels;
};

/* A worker's own memory. The sums follow the rows. */
struct product_space {
  long block;
  _Alignas(64) const float *rows[];
};

/* One block of rows by one panel of columns. */
static void product_task(void *job, long task, long worker) {
  const struct product_job *j = job;
  const struct product *p = j->p;
  const long width = p->right.width, block = task / j->panels, batch = block / p->blocks;
  const long top = p->m * (block % p->blocks) / p->blocks;
  const long rows = p->m * (block % p->blocks + 1) / p->blocks - top;
  const long column = task % j->panels * width, columns = least(p->right.n - column, width);
  const long vectors = parts(columns, LANES);
  const struct split split = split_rows(rows, vectors);

  struct product_space *space = (void *)(j->spaces + worker * j->space_bytes);
  float *sums = (float *)(space->rows + j->block_rows);
  if (space->block != block) {
    space->block = block;
    for (long i = 0; i < rows; i++) space->rows[i] = j->left + p->left_row(j->arg, batch, top + i);
  }

  struct tile t = {.step = p->step, .b_stride = width, .c_stride = width};
  t.b = j->packed + (p->right_matrix(j->arg, batch) * j->panels * width + column) * p->right.k;
  t.pace = pace_for(width, split.count);
  for (long run = 0; run < p->runs; run += p->runs_at_once)
    for (long k = 0; k < p->run; k += p->run_at_once) {
      t.offsets = p->offsets + run, t.runs = least(p->runs - run, p->runs_at_once);
      t.start = k * p->step, t.length = least(p->run - k, p->run_at_once);
      const int is_last = run + t.runs == p->runs && k + t.length == p->run;
      const float *next = t.b + t.runs * t.length * width;
      t.ahead = (const char *)next;
      for (long i = 0, row = 0; i < split.count; i++) {
        long height = split.height + (i < split.taller);
        t.rows = space->rows + row;
        t.c = is_last && !t.resume ? sums : sums + row * width;
        tiles[vectors - 1][height - 1](&t);
        if (is_last)
          p->finish(j->arg, t.c, width, batch * p->batch_rows + top + row, height,
                    batch * p->batch_columns + column, columns);
        row += height;
      }
      t.b = next, t.resume = 1;
    }
}

static int product(const struct product *p, void **arg,
                   const float *left, const float *right, const float *packed) {
  const long width = p->right.width, panels = parts(p->right.n, width);
  const long block_rows = parts(parts(p->m, p->blocks), 8) * 8;
  const long space_bytes = 64 + parts(block_rows * (8 + 4 * width), 64) * 64;
  const long packed_bytes = packed ? 0 : 4 * p->right.count * panels * width * p->right.k;
  char *spaces = scratch(LIBRARY_SLOT, p->threads * space_bytes + packed_bytes);
  if (!spaces) return 1;
  if (!packed) {
    float *fresh = (float *)(spaces + p->threads * space_bytes);
    pack_matrices(&p->right, fresh, right, p->threads);
    packed = fresh;
  }
  for (long i = 0; i < p->threads; i++)
    ((struct product_space *)(spaces + i * space_bytes))->block = -1;
  struct product_job job = {p, arg, left, packed, spaces, space_bytes, block_rows, panels};
  parallel(product_task, &job, p->batches * p->blocks * panels, p->threads);
  return 0;
}

const struct library exports = {parallel, scratch, pack, multiply, product, winograd};
