// A chain by warpgroups, on sm_90a. A block stays on its multiprocessor and takes item after item. Its first warpgroup
// only copies tiles, by tensor maps, and each of the others has 64 rows. They take turns on the tensor cores, and each
// does one tile's softmax while the second product of the tile before runs.
//
// A tile lies in panels of 64 columns, whose rows are 128 bytes, swizzled as both the copies and the products expect.

// STAGES tiles of ROWS rows. Each has a barrier for being full and one for being free. Every thread counts the tiles
// that it has passed.
template <int ROWS, int COLUMNS, int STAGES> struct Ring {
  static constexpr u32 PANELS = (COLUMNS + 63) / 64, PANEL = ROWS * 128, TILE = PANELS * PANEL, BYTES = STAGES * TILE;
  u32 tiles, barriers, stage = 0, parity = 0;

  DEV u32 tile() const { return tiles + stage * TILE; }
  DEV u32 full() const { return barriers + 32 * stage; }
  DEV u32 free() const { return full() + 8; }

  DEV void open(u32 readers) const {
    FOR(i, STAGES) {
      barrier_open(barriers + 32 * i, 1);
      barrier_open(barriers + 32 * i + 8, readers);
    }
  }

  DEV void advance() {
    stage = stage == STAGES - 1 ? 0 : stage + 1;
    parity ^= !stage;
  }

  // A map's third axis counts 16 bytes, so that a matrix may start anywhere. The readers also get a word with the tile.
  DEV void fill(const TensorMap &map, Index start, Index row, u32 word = 0) {
    if (lane_index() == 0) {
      barrier_wait(free(), parity ^ 1);
      store_shared_if<4>(word, free() + 8, &word);
      barrier_expect(full(), TILE);
      FOR(panel, PANELS) copy_box(tile() + panel * PANEL, &map, 64 * panel, row, start / 8, full());
    }
    advance();
  }

  DEV void await() const { barrier_wait(full(), parity); }

  // Only the lane that releases the tile reads it.
  DEV u32 word() const {
    u32 word = 0;
    load_shared_if<4>(lane_index() == 0, free() + 8, &word);
    return shuffle_from(word, 0);
  }

  DEV void release() {
    if (lane_index() == 0) barrier_arrive(free());
    advance();
  }
};

// Of what starts `step` bytes into a tile. Groups of 8 rows are 1,024 bytes apart, and panels `panel` bytes.
DEV u64 descriptor(u32 tile, u32 panel, u32 step) {
  constexpr u32 SWIZZLE_128 = 1 << 30;
  return u64(SWIZZLE_128 | 1024 / 16) << 32 | (tile & 0x3ffff) / 16 + (panel / 16 << 16) + step / 16;
}

// Adds 16 keys' worth to the result's columns from FIRST on, in as few instructions as there are.
template <class Tiling, class Values, int FIRST = 0>
DEV void issue_columns(float *result, const u32 *weights, const Values &values, u32 step) {
  constexpr int LEFT = Tiling::VALUE_WIDTH - FIRST, N = LEFT >= 128 ? 128 : LEFT >= 64 ? 64 : LEFT >= 32 ? 32 : 16;
  u64 from = descriptor(values.tile(), Values::PANEL, step * 2048 + FIRST / 64 * Values::PANEL + FIRST % 64 * 2);
  multiply_by_tile<typename Tiling::Element, N>(result + FIRST / 2, weights, from);
  if constexpr (LEFT > N) issue_columns<Tiling, Values, FIRST + N>(result, weights, values, step);
}

template <class Tiling> struct Rings {
  static constexpr int GROUPS = Tiling::ROWS / 64;
  Ring<Tiling::ROWS, Tiling::WIDTH, Tiling::QUERY_STAGES> queries;
  Ring<Tiling::KEYS, Tiling::WIDTH, Tiling::STAGES> keys;
  Ring<Tiling::KEYS, Tiling::VALUE_WIDTH, Tiling::STAGES> values;
  u32 turns; // a barrier for each warpgroup

  DEV Rings() {
    queries.tiles = (shared_address(dynamic_shared()) + 1023) & ~1023u;
    keys.tiles = queries.tiles + queries.BYTES;
    values.tiles = keys.tiles + keys.BYTES;
    queries.barriers = values.tiles + values.BYTES;
    keys.barriers = queries.barriers + 128;
    values.barriers = keys.barriers + 128;
    turns = values.barriers + 128;
  }

  DEV void open() const {
    queries.open(4 * GROUPS);
    keys.open(4 * GROUPS);
    values.open(4 * GROUPS);
    FOR(i, GROUPS) barrier_open(turns + 8 * i, 4);
    barriers_publish();
  }
};

// Items are dealt to and fro, which evens out their falling lengths.
DEV Index dealt(u32 round) { return round * gridDim.x + (round % 2 ? gridDim.x - 1 - blockIdx.x : blockIdx.x); }

// The word that comes with a tile of keys is its first key, and these. It is never 0.
enum { IS_FULL = 1, IS_LAST = 2, IS_TILE = 4, FLAGS = 7 };

template <class Tiling, class T, class Rule, class Ring>
DEV void produce_queries(const Chain<T> &chain, const Rule &rule, Ring ring, const TensorMap &map) {
  for (u32 round = 0; dealt(round) < chain.items; round++) {
    Item item = item_at<Tiling>(chain, dealt(round));
    ring.fill(map, rule.starts(spot_of<Tiling>(chain, item, 0)).queries, item.row);
  }
}

// Of the keys, or else of the values. An item has a tile even if all are masked.
template <class Tiling, bool OF_KEYS, class T, class Rule, class Ring>
DEV void produce_tiles(const Chain<T> &chain, const Rule &rule, Ring ring, const TensorMap &map) {
  for (u32 round = 0; dealt(round) < chain.items; round++) {
    Item item = item_at<Tiling>(chain, dealt(round));
    Starts starts = rule.starts(spot_of<Tiling>(chain, item, 0));
    Tiles<Tiling> tiles(item);
    for (u32 word = 0; !(word & IS_LAST);) {
      bool has_next = tiles.next(chain, rule, item, item.row, Tiling::ROWS);
      if (!has_next) word |= IS_LAST | IS_TILE;
      if (word)
        ring.fill(map, OF_KEYS ? starts.keys : starts.values, word & ~FLAGS, OF_KEYS && Tiling::BOUNDED ? word : 0);
      if (has_next) word = tiles.key | (tiles.full ? IS_FULL : 0) | IS_TILE;
    }
  }
}

template <class Tiling, class T, class Rule>
DEV void consume(const Chain<T> &chain, const Rule &rule, Rings<Tiling> &rings, u32 warp) {
  constexpr int KEYS = Tiling::KEYS;
  auto &queries = rings.queries;
  auto &keys = rings.keys;
  auto &values = rings.values;
  const u32 group = warp / 4;
  u32 turn = group == 0; // the parity to wait for: the first starts at once
  for (u32 round = 0; dealt(round) < chain.items; round++) {
    const Item item = item_at<Tiling>(chain, dealt(round));
    const Index row = item.row + 16 * warp;
    Fragment<Tiling> fragment;
    u32 weights[KEYS / 4];
    auto issue_scores = [&](float(&tile)[KEYS / 2]) {
      open_products();
      FOR(step, Tiling::WIDTH / 16) {
        u64 a = descriptor(queries.tile() + group * 8192, 16, step / 4 * queries.PANEL + step % 4 * 32);
        u64 b = descriptor(keys.tile(), 16, step / 4 * keys.PANEL + step % 4 * 32);
        step ? multiply_tiles<T, KEYS, true>(tile, a, b) : multiply_tiles<T, KEYS, false>(tile, a, b);
      }
      close_products();
    };
    auto issue_values = [&] {
      values.await();
      pin(fragment.result);
      pin(weights);
      open_products();
      FOR(step, KEYS / 16) issue_columns<Tiling>(fragment.result, weights + 4 * step, values, step);
      close_products();
    };
    auto await_values = [&] {
      await_products<0>();
      pin(fragment.result);
      values.release();
    };
    auto narrow = [&](const float *tile) {
      FOR(i, KEYS / 4) weights[i] = pack<T, 2>(tile + 2 * i).word[0];
    };

    Index key = item.piece * KEYS - Tiles<Tiling>::step(chain);
    bool is_full = true, is_last;
    auto find_tile = [&] {
      u32 word = Tiling::BOUNDED ? keys.word() : 0;
      key = Tiling::BOUNDED ? word & ~FLAGS : key + Tiles<Tiling>::step(chain);
      is_full = !Tiling::BOUNDED || word & IS_FULL;
      is_last = Tiling::BOUNDED ? word & IS_LAST : key + Tiles<Tiling>::step(chain) >= chain.key_count;
    };

    float first[KEYS / 2];
    queries.await();
    keys.await();
    issue_scores(first);
    fragment.start(chain, item, row);
    find_tile();
    await_products<0>();
    pin(first);
    keys.release();
    fragment.weigh(rule, first, key, is_full);
    narrow(first);
    while (!is_last) {
      float tile[KEYS / 2];
      keys.await();
      barrier_wait(rings.turns + 8 * group, turn);
      turn ^= 1;
      issue_scores(tile);
      issue_values();
      if (lane_index() == 0) barrier_arrive(rings.turns + 8 * ((group + 1) % rings.GROUPS));
      find_tile();
      await_products<1>();
      pin(tile);
      keys.release();
      fragment.weigh(rule, tile, key, is_full);
      pin(tile);
      values.await(); // it passes at once, but its branch keeps ptxas from lifting the next wait above the softmax
      await_values();
      fragment.rescale();
      narrow(tile);
    }
    queries.release();
    issue_values();
    await_values();
    fragment.end(chain, rule, item, row);
  }
}

template <class Tiling, class T, class Rule> DEV void run_warpgroups(const Chain<T> &chain, const Rule &rule,
                                                                     const TensorMap &queries, const TensorMap &keys,
                                                                     const TensorMap &values) {
  constexpr int GROUPS = Rings<Tiling>::GROUPS, AT_ENTRY = 65536 / Tiling::BLOCK / 8 * 8;
  constexpr int PRODUCER = GROUPS == 2 ? 40 : 32, CONSUMER = (AT_ENTRY * (GROUPS + 1) - PRODUCER) / GROUPS / 8 * 8;
  Rings<Tiling> rings;
  if (threadIdx.x == 0) rings.open();
  __syncthreads();
  const u32 warp = warp_index();
  if (warp < 4) {
    give_up_registers<PRODUCER>(); // each ring has a warp, so that a full one holds up no other
    if (warp == 0) produce_queries<Tiling>(chain, rule, rings.queries, queries);
    if (warp == 1) produce_tiles<Tiling, true>(chain, rule, rings.keys, keys);
    if (warp == 2) produce_tiles<Tiling, false>(chain, rule, rings.values, values);
  } else {
    take_registers<CONSUMER>();
    consume(chain, rule, rings, warp - 4);
  }
}
