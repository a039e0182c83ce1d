/* The functions of matrix_ptx.cuh. What is asynchronous on a GPU is garbage here until it is awaited, and a product
 * whose operands change meanwhile is a fault. */
#include "cluster.h"

#include <fp16.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

enum { MOST_PRODUCTS = 64, MOST_SUMS = 64, MOST_BOXES = 256, BARRIER_MARK = 0xba00, SWIZZLE_BYTES = 128 };

/* ---- Warps */

static void *posted[MOST_THREADS];

/* Waits for the warp. The lane that goes on first gets all 32 posts, and does the work of all; the others get NULL. */
static void **meet(void *post, int line) {
  static void *posts[WARP_LANES];
  unsigned thread = machine.thread.x;
  posted[thread] = post;
  machine.shuffle(0, 0, line);
  if (!posted[thread]) return NULL;
  void **lanes = posted + thread / WARP_LANES * WARP_LANES;
  memcpy(posts, lanes, sizeof posts);
  memset(lanes, 0, sizeof posts);
  return posts;
}

static char *shared_at(unsigned address, int bytes) {
  return machine.check_shared(machine.dynamic_shared + address, bytes);
}

static unsigned vote(unsigned bit, int line) {
  unsigned **lanes = (unsigned **)meet(&bit, line), bits = 0;
  for (int i = 0; lanes && i < WARP_LANES; i++) bits |= (*lanes[i] != 0 ? 1U : 0) << i;
  for (int i = 0; lanes && i < WARP_LANES; i++) *lanes[i] = bits;
  return bit;
}

static void load_matrices(int transposed, unsigned *to, unsigned from, int line) {
  struct request {
    unsigned *to, from;
  } own = {to, from}, **lanes = (struct request **)meet(&own, line);
  for (int i = 0; lanes && i < 4; i++) {
    uint16_t rows[8][8];
    unsigned banks = 0;
    for (int row = 0; row < 8; row++) {
      memcpy(rows[row], shared_at(lanes[8 * i + row]->from, 16), 16);
      banks |= 1U << lanes[8 * i + row]->from / 16 % 8;
    }
    if (banks != 255) thread_fault("loads a matrix whose rows share banks");
    for (int lane = 0; lane < WARP_LANES; lane++) {
      int g = lane / 4, t = lane % 4 * 2;
      lanes[lane]->to[i] =
          transposed ? rows[t][g] | (unsigned)rows[t + 1][g] << 16 : rows[g][t] | (unsigned)rows[g][t + 1] << 16;
    }
  }
}

static float widen(emulated_real type, uint32_t word, int half) {
  if (type == EMULATED_TF32) return fp32_from_bits(word & ~0x1fffU);
  uint16_t bits = (uint16_t)(word >> 16 * half);
  return type == EMULATED_F16 ? fp16_ieee_to_fp32_value(bits) : fp32_from_bits((uint32_t)bits << 16);
}

/* One lane's part of a product. */
typedef struct operands {
  float *d;
  const unsigned *a, *b;
} operands;

typedef float depth_row[16];

static void gather_left(emulated_real type, operands **lanes, depth_row *left) {
  int halves = type == EMULATED_TF32 ? 1 : 2;
  for (int lane = 0; lane < WARP_LANES; lane++)
    for (int i = 0; i < 4; i++)
      for (int h = 0; h < halves; h++)
        left[lane / 4 + i % 2 * 8][(lane % 4 + i / 2 * 4) * halves + h] = widen(type, lanes[lane]->a[i], h);
}

/* `right` has a row for each column of the result. */
static void accumulate(operands **lanes, int columns, depth_row *left, depth_row *right, bool adds) {
  for (int lane = 0; lane < WARP_LANES; lane++)
    for (int i = 0; i < columns / 2; i++) {
      const float *a = left[lane / 4 + i / 2 % 2 * 8], *b = right[i / 4 * 8 + lane % 4 * 2 + i % 2];
      double sum = adds ? lanes[lane]->d[i] : 0;
      for (int k = 0; k < 16; k++) sum += (double)a[k] * b[k];
      lanes[lane]->d[i] = (float)sum;
    }
}

static void multiply(emulated_real type, float *d, const unsigned *a, const unsigned *b, int line) {
  operands **lanes = (operands **)meet(&(operands){d, a, b}, line);
  if (!lanes) return;
  depth_row left[16] = {{0}}, right[8] = {{0}};
  int halves = type == EMULATED_TF32 ? 1 : 2;
  gather_left(type, lanes, left);
  for (int lane = 0; lane < WARP_LANES; lane++)
    for (int i = 0; i < 2; i++)
      for (int h = 0; h < halves; h++)
        right[lane / 4][(lane % 4 + 4 * i) * halves + h] = widen(type, lanes[lane]->b[i], h);
  accumulate(lanes, 8, left, right, true);
}

/* ---- Barriers, and the boxes that they count */

typedef struct emulated_tensor_map {
  const char *start;
  uint64_t sizes[3], strides[2], box_rows;
} emulated_tensor_map;

typedef struct pending_box {
  const mailbox *barrier;
  unsigned to;
  emulated_tensor_map map;
  unsigned corner[3];
} pending_box;

static pending_box boxes[MOST_BOXES];
static int box_count;

static mailbox *barrier_at(unsigned address) {
  mailbox *barrier = (mailbox *)shared_at(address, sizeof *barrier);
  if ((barrier->open_mark & 0xff00) != BARRIER_MARK) thread_fault("uses a barrier that is not open");
  return barrier;
}

static void barrier_open(unsigned address, unsigned count) {
  *(mailbox *)shared_at(address, sizeof(mailbox)) = (mailbox){.open_mark = (uint16_t)(BARRIER_MARK | count)};
}

static void settle(mailbox *barrier, int arrivals, int bytes) {
  barrier->arrivals = (uint8_t)(barrier->arrivals + arrivals);
  barrier->bytes_owed += bytes;
  if (barrier->arrivals > (barrier->open_mark & 0xff)) thread_fault("is one arrival too many at a barrier");
  if (barrier->arrivals < (barrier->open_mark & 0xff) || barrier->bytes_owed) return;
  barrier->arrivals = 0;
  barrier->round++;
}

static void barrier_arrive(unsigned address, unsigned bytes) { settle(barrier_at(address), 1, (int)bytes); }

static unsigned swizzled(unsigned address) { return address ^ (address >> 3 & 0x70); }

static void deliver(const pending_box *box) {
  const emulated_tensor_map *map = &box->map;
  for (unsigned row = 0; row < map->box_rows; row++)
    for (unsigned byte = 0; byte < SWIZZLE_BYTES; byte += 16) {
      uint64_t x = box->corner[0] + byte / 2, y = (uint64_t)box->corner[1] + row, z = box->corner[2];
      unsigned words[4] = {0};
      if (x < map->sizes[0] && y < map->sizes[1] && z < map->sizes[2])
        machine.load(16, map->start + 2 * x + y * map->strides[0] + z * map->strides[1], words);
      memcpy(shared_at(swizzled(box->to + row * SWIZZLE_BYTES + byte), 16), words, 16);
    }
}

static void copy_box(unsigned to, const void *map, const unsigned *corner, unsigned barrier) {
  pending_box box = {barrier_at(barrier), to, .corner = {corner[0], corner[1], corner[2]}};
  memcpy(&box.map, map, sizeof box.map);
  if (to % 1024 || box_count == MOST_BOXES) thread_fault("copies a box to %u, or has too many under way", to);
  for (unsigned byte = 0; byte < box.map.box_rows * SWIZZLE_BYTES; byte += 16)
    memset(shared_at(to + byte, 16), POISON, 16);
  boxes[box_count++] = box;
  settle(barrier_at(barrier), 0, -(int)box.map.box_rows * SWIZZLE_BYTES);
}

static void barrier_wait(unsigned address, unsigned parity, int line) {
  const mailbox *barrier = cluster.thread->awaited_box = barrier_at(address);
  cluster.thread->awaited_parity = parity;
  cluster.thread->line = line;
  thread_wait(AT_MAILBOX);
  for (int i = box_count - 1; i >= 0; i--) {
    if (boxes[i].barrier != barrier) continue;
    deliver(&boxes[i]);
    boxes[i] = boxes[--box_count];
  }
}

/* ---- Warpgroups. Each warp does its own 16 rows, when it issues them. */

typedef struct product {
  emulated_product asked;
  unsigned batch;
  operands lanes[WARP_LANES];
  uint64_t operand_hash;
  float (*hidden)[MOST_SUMS]; /* by lane, where this is the first of its batch on those accumulators */
} product;

typedef struct warp_products {
  bool is_open;
  unsigned batches;
  int count;
  product products[MOST_PRODUCTS];
} warp_products;

static warp_products warps[MOST_THREADS / WARP_LANES];

static warp_products *own_warp(void) { return &warps[machine.thread.x / WARP_LANES]; }

/* Rows of 16 elements, from `first` on, of a tile that has them as its rows or, if transposed, as its columns. */
static void read_tile(emulated_real type, uint64_t descriptor, bool transposed, int first, int count, depth_row *to) {
  unsigned start = (descriptor & 0x3fff) * 16, leading = (descriptor >> 16 & 0x3fff) * 16;
  unsigned stride = (descriptor >> 32 & 0x3fff) * 16;
  if (descriptor >> 62 != 1) thread_fault("multiplies a tile whose swizzle is not emulated");
  for (unsigned n = (unsigned)first; n < (unsigned)(first + count); n++)
    for (unsigned k = 0; k < 16; k++) {
      unsigned offset = transposed ? n / 64 * leading + n % 64 * 2 + k / 8 * stride + k % 8 * SWIZZLE_BYTES
                                   : n / 8 * stride + n % 8 * SWIZZLE_BYTES + 2 * k;
      to[n - (unsigned)first][k] = widen(type, *(const uint16_t *)shared_at(swizzled(start + offset), 2), 0);
    }
}

static uint64_t read_operands(product *p, depth_row *left, depth_row *right) {
  operands *lanes[WARP_LANES];
  for (int i = 0; i < WARP_LANES; i++) lanes[i] = &p->lanes[i];
  if (p->asked.a)
    gather_left(p->asked.type, lanes, left);
  else
    read_tile(p->asked.type, p->asked.left, false, (int)(machine.thread.x / WARP_LANES % 4 * 16), 16, left);
  read_tile(p->asked.type, p->asked.right, p->asked.a, 0, p->asked.columns, right);
  return XXH3_64bits_withSeed(right, (size_t)p->asked.columns * sizeof *right, XXH3_64bits(left, 16 * sizeof *left));
}

static void open_products(int line) {
  if (meet(&line, line)) own_warp()->is_open = true;
}

static void issue_product(const emulated_product *asked, int line) {
  operands **lanes = (operands **)meet(&(operands){asked->d, asked->a, NULL}, line);
  warp_products *warp = own_warp();
  if (!lanes) return;
  if (!warp->is_open || warp->count == MOST_PRODUCTS) thread_fault("issues a product with no fence, or too many");
  product *p = &warp->products[warp->count++];
  *p = (product){*asked, warp->batches, .hidden = NULL};
  for (int i = 0; i < WARP_LANES; i++) p->lanes[i] = *lanes[i];
  static depth_row left[16], right[2 * MOST_SUMS];
  p->operand_hash = read_operands(p, left, right);
  accumulate(lanes, asked->columns, left, right, asked->adds);
}

static void close_products(int line) {
  if (!meet(&line, line)) return;
  warp_products *warp = own_warp();
  for (product *p = warp->products; p < warp->products + warp->count; p++) {
    const product *first = warp->products;
    while (first->lanes[0].d != p->lanes[0].d) first++;
    if (p->batch != warp->batches || first != p) continue;
    size_t bytes = (size_t)p->asked.columns / 2 * sizeof(float);
    if (!(p->hidden = malloc(WARP_LANES * sizeof *p->hidden))) abort();
    for (int i = 0; i < WARP_LANES; i++) {
      memcpy(p->hidden[i], p->lanes[i].d, bytes);
      memset(p->lanes[i].d, 0xff, bytes);
    }
  }
  warp->batches++;
  warp->is_open = false;
}

static void await_products(unsigned left_over, int line) {
  if (!meet(&line, line)) return;
  warp_products *warp = own_warp();
  static depth_row left[16], right[2 * MOST_SUMS];
  product *p = warp->products;
  for (; p < warp->products + warp->count && warp->batches - p->batch > left_over; p++) {
    if (read_operands(p, left, right) != p->operand_hash) thread_fault("finds a product's operands changed under it");
    for (int i = 0; p->hidden && i < WARP_LANES; i++)
      memcpy(p->lanes[i].d, p->hidden[i], (size_t)p->asked.columns / 2 * sizeof(float));
    free(p->hidden);
  }
  warp->count -= (int)(p - warp->products);
  memmove(warp->products, p, (size_t)warp->count * sizeof *p);
}

bool end_matrix_work(void) {
  bool was_awaited = !box_count;
  for (warp_products *warp = warps; warp < warps + COUNT(warps); warp++) {
    was_awaited &= !warp->count;
    while (warp->count) free(warp->products[--warp->count].hidden);
  }
  box_count = 0;
  return was_awaited;
}

const emulated_matrix_unit matrix_unit = {vote,           load_matrices,  multiply,      barrier_open,
                                          barrier_arrive, barrier_wait,   copy_box,      open_products,
                                          issue_product,  close_products, await_products};

/* ---- The driver's part, with the limits that cuda.h states */

int cuTensorMapEncodeTiled(df_cu_tensor_map *map, int type, unsigned rank, void *start, const uint64_t *sizes,
                           const uint64_t *strides, const unsigned *box, const unsigned *steps, int interleave,
                           int swizzle, int promotion, int fill) {
  ENTER(UNKNOWN_ERROR);
  (void)promotion;
  if (type != DF_CU_TENSOR_MAP_DATA_TYPE_UINT16 || rank != 3 || interleave ||
      swizzle != DF_CU_TENSOR_MAP_SWIZZLE_128B || fill || box[0] != SWIZZLE_BYTES / 2 || box[2] != 1 || sizes[0] % 8)
    return emulator_complain(INVALID_VALUE, "such a tensor map is not emulated");
  bool is_valid = (uintptr_t)map % 64 == 0 && (uintptr_t)start % 16 == 0 && box[1] && box[1] <= 256;
  for (int i = 0; i < 3; i++) is_valid &= sizes[i] && sizes[i] <= UINT64_C(1) << 32 && steps[i] == 1;
  for (int i = 0; i < 2; i++) is_valid &= strides[i] % 16 == 0 && strides[i] < UINT64_C(1) << 40;
  if (!is_valid) return emulator_complain(INVALID_VALUE, "a tensor map is past the driver's limits");
  emulated_tensor_map own = {start, {sizes[0], sizes[1], sizes[2]}, {strides[0], strides[1]}, box[1]};
  memset(map, 0, sizeof *map);
  memcpy(map, &own, sizeof own);
  return 0;
}
