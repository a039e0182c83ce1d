/* The ops that rest on order: argsort, scatters, and searching.
 *
 * Blocks sort tiles of a row, and then runs are merged in pairs, each entry finding its place by bisection. A run keeps
 * only as many entries as are wanted at the end, so a top k costs little more than its tiles. A scatter sorts its
 * indices; each element of the result then takes its own updates in their order, so nothing is atomic. */
#include "libraries/rows.h"

#include "base/checked.h"

enum {
  ENTRY_BYTES = 16, /* a key and a position */
  LEAST_CHUNK = 64,
  MOST_TILE = 1024,     /* entries, two for each thread */
  TILE_ENTRY_BYTES = 10 /* in shared memory */
};

typedef struct sorting {
  int64_t rows, length, kept;
  int64_t tile, first_run;
} sorting;

static sorting sorting_of(const df_job *job, int64_t rows, int64_t length, int64_t kept) {
  sorting s = {rows, length, kept, df_min64(MOST_TILE, 2 * (int64_t)job->target->block_threads), 1};
  while (s.first_run < length && s.first_run < s.tile) s.first_run *= 2;
  return s;
}

static int64_t entry_count(const sorting *s, int64_t run) {
  return s->rows * df_ceil_div(s->length, run) * df_min64(run, s->kept);
}

/* Of each of the two arrays that the passes go between. */
static int64_t array_bytes(const sorting *s) {
  if (s->rows * s->length > DF_HUGE_BYTES / 4 / ENTRY_BYTES) return DF_HUGE_BYTES;
  int64_t most = entry_count(s, s->first_run);
  for (int64_t run = s->first_run; run < s->length; run *= 2) most = df_max64(most, entry_count(s, 2 * run));
  return df_aligned(most * ENTRY_BYTES);
}

/* How an element becomes a key: see sort.cuh. */
typedef struct keying {
  df_dtype dtype;
  int64_t wrap, flip;
} keying;

/* Returns where the sorted entries are. If `positions` is not NULL, their positions go there instead. */
static df_operand list_sort(const df_job *job, const sorting *s, df_operand x, keying keys,
                            const df_operand *positions) {
  df_operand from = job->scratch, to = job->scratch, none = df_number_operand(0);
  to.offset += array_bytes(s);
  df_operand rows = df_number_operand(s->rows), length = df_number_operand(s->length),
             kept = df_number_operand(s->kept);
  int64_t run = s->first_run;
  const df_operand first[] = {x,
                              from,
                              positions && run >= s->length ? *positions : none,
                              rows,
                              length,
                              kept,
                              df_number_operand(run),
                              df_type_operand(keys.dtype),
                              df_number_operand(keys.wrap),
                              df_number_operand(keys.flip)};
  df_task tiles = df_kernel_task(job, DF_SORT_TILES, 0, DF_COUNT(first), first);
  int64_t tile_count = df_ceil_div(s->rows * df_ceil_div(s->length, run), s->tile / run);
  tiles.command.blocks = (uint32_t)df_min64(tile_count, job->target->grid_blocks);
  tiles.command.threads = (uint32_t)s->tile / 2;
  tiles.command.shared_bytes = (uint32_t)s->tile * TILE_ENTRY_BYTES;
  df_add_task(job, tiles);
  for (; run < s->length; run *= 2) {
    const df_operand next[] = {
        from, to, positions && 2 * run >= s->length ? *positions : none, rows, length, kept, df_number_operand(run)};
    df_add_task(job, df_kernel_task(job, DF_MERGE_RUNS, entry_count(s, run), DF_COUNT(next), next));
    to = next[0];
    from = next[1];
  }
  return from;
}

/* ---- Argsort */

static sorting sorting_of_rows(const df_job *job) {
  const df_tensor *x = &job->tensors[0], *result = &job->tensors[1];
  int64_t kept = result->shape[x->rank - 1];
  return sorting_of(job, kept ? df_element_count(result) / kept : 0, x->shape[x->rank - 1], kept);
}

static int64_t argsort_scratch(const df_job *job) {
  sorting s = sorting_of_rows(job);
  return s.first_run < s.length ? 2 * array_bytes(&s) : 0;
}

static void list_argsort(const df_job *job) {
  sorting s = sorting_of_rows(job);
  df_dtype dtype = job->tensors[0].dtype;
  int64_t flip = (df_dtype_is_signed(dtype) ? INT64_MIN : 0) ^ (job->node->as.library->descending ? -1 : 0);
  if (s.rows) list_sort(job, &s, job->command.operands[0], (keying){dtype, 0, flip}, &job->command.operands[1]);
}

const df_library df_argsort_row = {.scratch_bytes = argsort_scratch, .list = list_argsort, .has_kernels = true};

/* ---- Scatters */

static sorting sorting_of_indices(const df_job *job) {
  int64_t count = job->tensors[1].shape[0];
  return sorting_of(job, 1, count, count);
}

/* The quick way: a table says where each row's entries start, and threads take packs. A sum of f32 is first taken over
 * each `chunk` entries that are all of one row, so that no thread adds more than a few times the root of their count.
 */
typedef struct packing {
  int64_t rows, row_bytes;
  int64_t chunk; /* or 0 */
  bool is_used;
} packing;

static packing packing_of(const df_job *job) {
  const df_tensor *result = &job->tensors[3];
  df_combination how = job->node->as.library->combination;
  int64_t count = job->tensors[1].shape[0], elements = df_element_count(result);
  packing p = {.rows = result->shape[0]};
  if (!elements || !count || count > INT32_MAX || elements > DF_HUGE_BYTES / 64) return p;
  p.row_bytes = elements / p.rows * (int64_t)df_dtype_size(result->dtype);
  bool sums = how == DF_COMBINE_SUM && result->dtype == DF_F32;
  p.is_used = p.row_bytes <= INT32_MAX && (sums || (how == DF_REPLACE && p.row_bytes % 4 == 0 && job->tensors[0].rank));
  for (p.chunk = sums ? LEAST_CHUNK : 0; p.chunk && 4 * p.chunk * p.chunk < count;) p.chunk *= 2;
  return p;
}

static int64_t table_bytes(const packing *p) { return df_aligned(4 * (p->rows + 1)); }

static int64_t put_scratch(const df_job *job) {
  sorting s = sorting_of_indices(job);
  packing p = packing_of(job);
  int64_t chunks = p.chunk ? s.length / p.chunk : 0;
  return 2 * array_bytes(&s) + (p.is_used ? table_bytes(&p) + chunks * p.row_bytes : 0);
}

/* Its packs are words, or else 16 bytes. 0 where not even words are aligned. */
static int64_t pack_bytes(const df_job *job, const packing *p) {
  uintptr_t bits = (uintptr_t)p->row_bytes | (uintptr_t)job->tensors[2].data | (uintptr_t)job->tensors[3].data;
  if (job->tensors[0].rank) bits |= (uintptr_t)job->tensors[0].data;
  return bits % DF_VECTOR_SIZE == 0 ? DF_VECTOR_SIZE : bits % 4 == 0 ? 4 : 0;
}

static const df_operand fault = {DF_REGION_FAULT, 0, sizeof(df_cu_address), 0};

static void list_packed_put(const df_job *job, const sorting *s, const packing *p, int64_t bytes, df_operand sorted) {
  const df_operand *at = job->command.operands;
  int64_t packs = p->row_bytes / bytes, chunks = p->chunk ? s->length / p->chunk : 0;
  df_operand starts = job->scratch, parts = job->scratch;
  starts.offset += 2 * array_bytes(s);
  parts.offset = starts.offset + table_bytes(p);
  df_operand operands[] = {sorted,
                           at[2],
                           starts,
                           parts,
                           df_number_operand(p->rows),
                           df_number_operand(packs),
                           df_number_operand(bytes),
                           df_number_operand(p->chunk),
                           df_number_operand(s->length),
                           fault,
                           df_number_operand(job->tensors[0].rank != 0)};
  enum { SHARED = 8 };
  df_add_task(job, df_kernel_task(job, DF_FIND_ROWS, p->rows + 1 + chunks * packs, SHARED + 2, operands));
  operands[SHARED] = at[3];
  operands[SHARED + 1] = at[0];
  df_add_task(job, df_kernel_task(job, DF_PUT_PACKS, p->rows * packs, SHARED + 3, operands));
}

static void list_put(const df_job *job) {
  const df_tensor *result = &job->tensors[3];
  const df_operand *at = job->command.operands;
  sorting s = sorting_of_indices(job);
  packing p = packing_of(job);
  int64_t rows = result->shape[0], elements = df_element_count(result);
  if (!elements && !s.length) return;
  df_operand sorted = df_number_operand(0);
  if (s.length) sorted = list_sort(job, &s, at[1], (keying){job->tensors[1].dtype, rows, 0}, NULL);
  int64_t bytes = p.is_used ? pack_bytes(job, &p) : 0;
  if (bytes) {
    list_packed_put(job, &s, &p, bytes, sorted);
    return;
  }
  const df_operand operands[] = {at[3],
                                 at[0],
                                 df_number_operand(job->tensors[0].rank != 0),
                                 sorted,
                                 at[2],
                                 fault,
                                 df_number_operand(rows),
                                 df_number_operand(rows ? elements / rows : 0),
                                 df_number_operand(s.length),
                                 df_type_operand(result->dtype),
                                 df_number_operand(job->node->as.library->combination)};
  df_add_task(job, df_kernel_task(job, DF_PUT_ROWS, elements, DF_COUNT(operands), operands));
}

const df_library df_put_row = {.scratch_bytes = put_scratch, .list = list_put, .has_kernels = true};

/* ---- Searching */

static void list_search(const df_job *job) {
  const df_operand *at = job->command.operands;
  int64_t count = df_element_count(&job->tensors[2]);
  const df_operand operands[] = {at[2], at[0], at[1], df_number_operand(job->tensors[0].shape[0]),
                                 df_number_operand(count)};
  if (count) df_add_task(job, df_kernel_task(job, DF_SEARCH_SORTED, count, DF_COUNT(operands), operands));
}

const df_library df_search_row = {.list = list_search, .has_kernels = true};
