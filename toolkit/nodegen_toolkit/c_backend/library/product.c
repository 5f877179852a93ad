/* Matrix products of any factors: packing the right side, and walking the tiles. */

struct pack_job {
  const struct factors *factors;
  const struct packing *p;
  char *to;
  const struct weights *from;
};

INLINE long matrix_start(const struct packing *p, long matrix) {
  return (matrix / p->abreast * p->abreast * p->k + matrix % p->abreast) * p->n;
}

static void pack_task(void *job, long task, long worker) {
  const struct pack_job *j = job;
  const struct packing *p = j->p;
  const long panels = parts(p->n, p->width), column = task % panels * p->width;
  const long first = matrix_start(p, task / panels) + column * p->n_stride;
  j->factors->pack_panel(p, j->to + task * p->panel_bytes, j->from, first, column,
                         least(p->n - column, p->width));
}

void pack_matrices(const struct factors *factors, const struct packing *p, void *to,
                   const struct weights *from, long threads) {
  struct pack_job job = {factors, p, to, from};
  parallel(pack_task, &job, p->count * parts(p->n, p->width), threads);
}

static void pack(const struct factors *factors, const struct packing *p, float *to, const float *from) {
  pack_matrices(factors, p, to, &(struct weights){from}, 1);
}

/* Rows are shared out evenly, since a last tile of one or two would leave the processor idle. */
struct split {
  int count, height, taller;
};

INLINE struct split split_rows(const struct factors *factors, int rows, long vectors) {
  const int tallest = factors->tallest[vectors == WIDEST], count = (rows + tallest - 1) / tallest;
  return (struct split){count, rows / count, rows % count};
}

/* How many bytes a tile prefetches in each step, so that `count` tiles fetch the next stretch. */
INLINE long pace_for(int bytes, int count) { return least((bytes + count - 1) / count, 64); }

#define LONGEST_STRETCH 1024

void multiply_panel(const struct factors *factors, float *c, long c_stride, const float *a,
                    long a_stride, long step, long rows, const float *b, long k, long width,
                    long columns) {
  const long vectors = parts(columns, LANES), offset = 0;
  const struct split split = split_rows(factors, rows, vectors);
  const char *starts[TALLEST];
  struct tile t = {
    .rows = starts, .offsets = &offset, .runs = 1, .step = 4 * step, .b_stride = 4 * width,
    .c = c, .c_stride = c_stride,
    .ahead = (const char *)(b + k * width), .pace = pace_for(4 * width, split.count),
  };
  for (int i = 0; i < split.count; i++) {
    long height = split.height + (i < split.taller);
    for (int row = 0; row < TALLEST; row++) starts[row] = (const char *)(a + row * a_stride);
    for (long done = 0; done < k; done += LONGEST_STRETCH) {
      t.start = done * t.step, t.length = least(k - done, LONGEST_STRETCH);
      t.b = (const char *)(b + done * width), t.resume = done > 0;
      factors->tiles[vectors - 1][height - 1](&t);
    }
    a += height * a_stride, t.c += height * c_stride;
  }
}

static void multiply(const struct factors *factors, const struct packing *p, float *c, long c_stride,
                     const float *a, long a_stride, long step, long rows, const float *b) {
  for (long column = 0; column < p->n; column += p->width)
    multiply_panel(factors, c + column, c_stride, a, a_stride, step, rows, b + column * p->k, p->k,
                   p->width, least(p->n - column, p->width));
}

/* After so many stretches the sums of floats are put aside, and start again from zero. */
#define MOST_STRETCHES 512
/* An epilogue waits for so many vectors of sums, to be worth its call. */
#define VECTORS_TO_FINISH 32

struct product_job {
  const struct product *p;
  void **arg;
  const char *left, *right;
  const long *offsets;
  char *spaces;
  long space_bytes, block_rows, panels, uses_matrix_unit;
};

/* A worker's own memory, with the addresses of the rows of the block that it worked on last. After
   those come the sums, the sums that are put aside, and widened weights. For the matrix unit, the
   gathered rows come there instead. */
struct product_space {
  long block;
  _Alignas(64) const char *rows[];
};

/* One block of rows by one panel of columns. */
struct piece {
  const struct product_job *job;
  const char *const *starts;
  float *sums, *aside;
  long row, rows, column, columns; /* in the result */
  struct split split;
};

INLINE void add_to(float *to, const float *from, long rows, long width, long columns) {
  for (long row = 0; row < rows; row++)
    for (long at = row * width; at < row * width + columns; at += LANES)
      store(to + at, load(to + at) + load(from + at));
}

/* Takes each tile of the piece one stretch further. The last stretch also finishes them. */
INLINE void stretch(const struct piece *piece, const struct factors *factors, struct tile *t,
                    int is_last) {
  const long width = t->width, vectors = parts(piece->columns, LANES);
  const int reuses_sums = is_last && !t->resume;
  for (long i = 0, row = 0, finished = 0; i < piece->split.count; i++) {
    const long height = piece->split.height + (i < piece->split.taller);
    float *waiting = reuses_sums ? piece->sums : piece->sums + finished * width;
    t->rows = piece->starts + row, t->c = waiting + (row - finished) * width;
    factors->tiles[vectors - 1][height - 1](t);
    row += height;
    if (!is_last || ((row - finished) * vectors < VECTORS_TO_FINISH && row < piece->rows)) continue;
    if (piece->aside)
      add_to(waiting, piece->aside + finished * width, row - finished, width, piece->columns);
    piece->job->p->finish(piece->job->arg, waiting, width, piece->row + finished, row - finished,
                          piece->column, piece->columns);
    finished = row;
  }
}

/* Weights that many rows read are widened once for all of them. Their runs lie end to end. */
INLINE void widened_stretch(const struct piece *piece, struct tile t, float *floats, int is_last) {
  const struct product *p = piece->job->p;
  p->factors->widen(&t, floats, parts(piece->columns, LANES));
  t.length *= t.runs * p->factors->group, t.runs = 1, t.step = 4;
  t.b = (const char *)floats, t.b_stride = 4 * t.width, t.pace = parts(t.pace, p->factors->group);
  stretch(piece, p->widened, &t, is_last);
}

INLINE void all_stretches(struct piece *piece, struct tile t, float *aside, int widens) {
  const struct product_job *j = piece->job;
  const struct product *p = j->p;
  const long width = t.width;
  t.pace = pace_for(p->factors->step_bytes * width, piece->split.count);
  for (long run = 0, stretches = 1; run < p->runs; run += p->runs_at_once)
    for (long k = 0; k < p->run; k += p->run_at_once, stretches++) {
      t.offsets = j->offsets + run, t.runs = least(p->runs - run, p->runs_at_once);
      t.start = k * p->step, t.length = least(p->run - k, p->run_at_once);
      const int is_last = run + t.runs == p->runs && k + t.length == p->run;
      const char *next = t.b + t.runs * (p->factors->header_bytes * width + t.length * t.b_stride);
      t.ahead = next;
      if (widens)
        widened_stretch(piece, t, aside + j->block_rows * width, is_last);
      else
        stretch(piece, p->factors, &t, is_last);
      t.b = next, t.resume = 1;
      if (p->is_rounded && stretches % MOST_STRETCHES == 0) {
        if (!piece->aside) piece->aside = __builtin_memset(aside, 0, 4 * piece->rows * width);
        add_to(aside, piece->sums, piece->rows, width, piece->columns);
        t.resume = 0;
      }
    }
}

static void product_task(void *job, long task, long worker) {
  const struct product_job *j = job;
  const struct product *p = j->p;
  const long width = p->right.width, block = task / j->panels, batch = block / p->blocks;
  const long top = p->m * (block % p->blocks) / p->blocks, panel = task % j->panels;
  const long rows = p->m * (block % p->blocks + 1) / p->blocks - top;
  const long columns = least(p->right.n - panel * width, width);

  struct product_space *space = (void *)(j->spaces + worker * j->space_bytes);
  float *sums = (float *)(space->rows + j->block_rows), *aside = sums + j->block_rows * width;
  if (space->block != block) {
    space->block = block;
    for (long i = 0; i < rows; i++) space->rows[i] = j->left + p->left_row(j->arg, batch, top + i);
    if (j->uses_matrix_unit) gather_rows(p, (char *)sums, space->rows, j->offsets, rows);
  }
  const int widens = p->widened && rows > p->factors->tallest[1];
  struct piece piece = {
    j, space->rows, sums, 0, batch / p->abreast * p->m + top, rows,
    batch % p->abreast * p->right.n + panel * width, columns,
    split_rows(widens ? p->widened : p->factors, rows, parts(columns, LANES)),
  };
  struct tile t = {.step = p->step, .width = width, .c_stride = width};
  const long matrix = p->right_matrix(j->arg, batch);
  if (p->reads_in_place) {
    t.b = j->right + 4 * (matrix_start(&p->right, matrix) + panel * width);
    t.b_stride = 4 * p->right.k_stride;
  } else {
    t.b = j->right + (matrix * j->panels + panel) * p->right.panel_bytes;
    t.b_stride = p->factors->step_bytes * width;
  }
  if (j->uses_matrix_unit)
    on_matrix_unit(p, j->arg, (char *)sums, t.b, piece.row, rows, piece.column, columns);
  else
    all_stretches(&piece, t, aside, widens);
}

static int product(const struct product *p, void **arg,
                   const void *left, const struct weights *right, const void *packed) {
  const long width = p->right.width, panels = parts(p->right.n, width);
  const long block_rows = parts(parts(p->m, p->blocks), 16) * 16;
  const long uses_matrix_unit = p->suits_matrix_unit && may_use_matrix_unit();
  const long widened_rows = p->widened ? p->runs_at_once * p->run * p->factors->group : 0;
  const long work_bytes =
      uses_matrix_unit ? block_rows * gathered_stride(p) : 4 * width * (2 * block_rows + widened_rows);
  const long space_bytes = 64 + parts(8 * block_rows + work_bytes, 64) * 64;
  const long offset_bytes = parts(8 * p->runs, 64) * 64, matrix_bytes = panels * p->right.panel_bytes;
  const long packed_bytes = packed || p->reads_in_place ? 0 : p->right.count * matrix_bytes;
  if (p->threads * space_bytes + offset_bytes + packed_bytes > p->scratch_bytes) return NO_MEMORY;
  char *spaces = p->scratch;
  long *offsets = (long *)(spaces + p->threads * space_bytes);
  for (long run = 0; run < p->runs; run++) offsets[run] = p->left_run(arg, run);
  for (long i = 0; i < p->threads; i++) ((struct product_space *)(spaces + i * space_bytes))->block = -1;
  struct product_job job = {p, arg, left, packed, offsets, spaces, space_bytes, block_rows, panels, uses_matrix_unit};
  if (p->reads_in_place) {
    job.right = right->elements;
  } else if (!packed) {
    char *fresh = (char *)offsets + offset_bytes;
    pack_matrices(p->factors, &p->right, fresh, right, p->threads);
    job.right = fresh;
  }
  parallel(product_task, &job, p->batches * p->blocks * panels, p->threads);
  return 0;
}

const struct library exported_library = {parallel, scratch, pack, multiply, product, winograd};
