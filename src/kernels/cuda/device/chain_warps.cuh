// A chain by warps, on any GPU. A block has ROW_WARPS times KEY_WARPS of them. Each takes FRAGMENTS times 16 rows, and
// KEYS keys of every tile.  A WIDE tiling takes the widths a part at a time, and so is right for any.

// A tile in shared memory. Each row has 16 bytes to spare, so that eight rows in a row never share a bank.
template <class Tiling, int ROWS, int COLUMNS> struct Staged {
  typedef typename Tiling::Element T;
  typedef typename Tiling::Staged S;
  static constexpr u32 PITCH = COLUMNS * sizeof(S) + 16, BYTES = ROWS * PITCH;
  u32 start;

  DEV u32 at(u32 row, u32 byte) const { return start + row * PITCH + byte; }
  template <int COUNT> DEV Pack<float, COUNT> floats(u32 row, u32 column) const {
    return *(const Pack<float, COUNT> *)__builtin_assume_aligned(
        dynamic_shared() + (at(row, 4 * column) - shared_address(dynamic_shared())), 4 * COUNT);
  }

  // What lies past `rows` or `columns` becomes zeros. It is all there once the batch of copies is awaited.
  template <class StartOfRow> DEV void fill(const T *tensor, StartOfRow start_of, Index rows, Index columns) const {
    constexpr u32 STEP = Tiling::ALIGNED ? 16 / sizeof(T) : 1, ACROSS = COLUMNS / STEP, COUNT = ROWS * ACROSS;
    if constexpr (Tiling::ALIGNED) {
      FOR(i, (COUNT + Tiling::BLOCK - 1) / Tiling::BLOCK) {
        u32 n = i * Tiling::BLOCK + threadIdx.x % Tiling::BLOCK, row = n / ACROSS, column = n % ACROSS * STEP;
        if (COUNT % Tiling::BLOCK == 0 || n < COUNT)
          copy_or_clear(row < rows && column < columns, at(row, column * sizeof(S)),
                        tensor + Signed(start_of(row) + column));
      }
    } else {
#pragma unroll 4
      for (u32 n = threadIdx.x; n < COUNT; n += Tiling::BLOCK) {
        u32 row = n / ACROSS, column = n % ACROSS;
        Pack<T, 1> one = load_one(tensor, start_of(row) + column, row < rows && column < columns);
        if constexpr (!SAME<S, T>) one.word[0] = __float_as_uint(one[0]);
        store_shared_if<sizeof(S)>(true, at(row, column * sizeof(S)), one.word);
      }
    }
  }
};

// ---- The two products of a warp, whose rows start at `row` of the queries, and whose keys at `key` of the tile

template <class Tiling, class Queries, class Keys> DEV void
add_products(float (&tiles)[Tiling::FRAGMENTS][Tiling::KEYS / 2], Queries queries, u32 row, Keys keys, u32 key) {
  typedef typename Tiling::Staged S;
  const u32 lane = lane_index();
  if constexpr (Tiling::TENSOR_CORES) {
    u32 a[Tiling::FRAGMENTS][4], b[4];
    auto load = [](u32 *to, u32 from) {
      load_matrices<false>(to, from);
      if constexpr (!HALF<S>)
        FOR(i, 4) to[i] = round_to_tf32(to[i]);
    };
    FOR(step, Tiling::WIDTH * sizeof(S) / 32) {
      FOR(m, Tiling::FRAGMENTS) load(a[m], queries.at(row + 16 * m + lane % 16, 32 * step + lane / 16 * 16));
      FOR(n, Tiling::KEYS / 16) {
        load(b, keys.at(key + 16 * n + lane % 8 + lane / 16 * 8, 32 * step + lane / 8 % 2 * 16));
        FOR(m, Tiling::FRAGMENTS)
          FOR(half, 2) multiply<S>(tiles[m] + 8 * n + 4 * half, a[m], b + 2 * half);
      }
    }
  } else {
#pragma unroll 2
    for (u32 column = 0; column < Tiling::WIDTH; column += 4) {
      Pack<float, 4> a[2 * Tiling::FRAGMENTS];
      FOR(r, 2 * Tiling::FRAGMENTS) a[r] = queries.template floats<4>(row + 8 * r + lane / 4, column);
      FOR(n, Tiling::KEYS / 4) {
        Pack<float, 4> b = keys.template floats<4>(key + n / 2 * 8 + lane % 4 * 2 + n % 2, column);
        FOR(r, 2 * Tiling::FRAGMENTS)
          FOR(j, 4) {
            float &sum = tiles[r / 2][n / 2 * 4 + r % 2 * 2 + n % 2];
            sum = fma(a[r][j], b[j], sum);
          }
      }
    }
  }
}

// The weights lie in the accumulators as the left operand wants them, if the keys are taken in the same order.
template <class Tiling, class Values> DEV void add_values(Fragment<Tiling> (&fragments)[Tiling::FRAGMENTS],
                                                          const float (&tiles)[Tiling::FRAGMENTS][Tiling::KEYS / 2],
                                                          Values values, u32 key) {
  typedef typename Tiling::Staged S;
  constexpr int M = Tiling::FRAGMENTS, COLUMNS = Tiling::VALUE_WIDTH;
  const u32 lane = lane_index();
  u32 a[M][4], b[4];
  if constexpr (HALF<S>) {
    FOR(step, Tiling::KEYS / 16) {
      FOR(m, M)
        FOR(i, 4) a[m][i] = pack<S, 2>(tiles[m] + 8 * step + 2 * i).word[0];
      FOR(n, COLUMNS / 16) {
        load_matrices<true>(b, values.at(key + 16 * step + lane % 16, 32 * n + lane / 16 * 16));
        FOR(m, M)
          FOR(half, 2) multiply<S>(fragments[m].result + 8 * n + 4 * half, a[m], b + 2 * half);
      }
    }
  } else if constexpr (Tiling::TENSOR_CORES) {
    FOR(step, Tiling::KEYS / 8) {
      FOR(m, M)
        FOR(i, 4) a[m][i] = round_to_tf32(__float_as_uint(tiles[m][4 * step + i % 2 * 2 + i / 2]));
      FOR(n, COLUMNS / 8) {
        FOR(i, 2)
          b[i] = round_to_tf32(values.template floats<1>(key + 8 * step + lane % 4 * 2 + i, 8 * n + lane / 4).word[0]);
        FOR(m, M) multiply<S>(fragments[m].result + 4 * n, a[m], b);
      }
    }
  } else {
#pragma unroll 1
    for (u32 owner = 0; owner < 4; owner++)
      FOR(n, Tiling::KEYS / 4) {
        float weights[2 * M];
        FOR(r, 2 * M) {
          u32 bits = __float_as_uint(tiles[r / 2][n / 2 * 4 + r % 2 * 2 + n % 2]);
          weights[r] = __uint_as_float(shuffle_from(bits, lane / 4 * 4 + owner));
        }
        FOR(i, COLUMNS / 8) {
          Pack<float, 2> pair = values.template floats<2>(key + n / 2 * 8 + 2 * owner + n % 2, 8 * i + lane % 4 * 2);
          FOR(r, 2 * M)
            FOR(j, 2) {
              float &sum = fragments[r / 2].result[4 * i + r % 2 * 2 + j];
              sum = fma(weights[r], pair[j], sum);
            }
        }
      }
  }
}

// ---- One item

// The warps have the same 16 rows. They meet in shared memory, over the tiles.
template <class Tiling, class T, class Rule>
DEV void merge_warps(const Chain<T> &chain, const Rule &rule, const Item &item, const Fragment<Tiling> &own, u32 warp) {
  constexpr int FLOATS = Part<Tiling>::FLOATS, COLUMNS = Tiling::VALUE_WIDTH;
  float *cells = (float *)dynamic_shared();
  const u32 rows = smaller(chain.rows - item.row, Index(16));
  __syncthreads();
  FOR(r, 2) {
    u32 row = lane_index() / 4 + 8 * r, t = lane_index() % 4;
    float *to = cells + (16 * warp + row) * FLOATS, sum = own.whole_sum(r);
    if (row < rows)
      FOR(i, COLUMNS / 4) to[i / 2 * 8 + 2 * t + i % 2] = own.result[i / 2 * 4 + 2 * r + i % 2];
    if (t < 2) to[COLUMNS + t] = t ? sum : own.largest[r];
  }
  __syncthreads();
  for (u32 row = warp; row < rows; row += Tiling::KEY_WARPS) {
    Part<Tiling> part;
    Spot<Tiling> at = spot_of<Tiling>(chain, item, item.row + row);
    part.template merge<Tiling::KEY_WARPS>(cells + row * FLOATS, 16 * FLOATS, Tiling::KEY_WARPS,
                                           [](const float *from, bool on) { return on ? *from : 0; });
    if (chain.pieces.count == 1)
      part.store(chain, rule, at);
    else
      part.save(part.pieces_of(chain, at) + item.piece * FLOATS);
  }
}

// With few rows a block has few tiles, and would spend most of its time waiting for the first. The L2 cache is
// coherent, so this may come before an earlier kernel has stored the newest keys.
template <class Tiling, class T, class StartsOf>
DEV void prefetch_first_tile(const Chain<T> &chain, StartsOf starts_of) {
  constexpr u32 KEYS = Tiles<Tiling>::KEYS, SECTOR = 32 / sizeof(T);
  const Item item = item_at<Tiling>(chain, blockIdx.x);
  const Starts starts = starts_of(spot_of<Tiling>(chain, item, 0));
  auto prefetch = [&](const T *tensor, Index start, Index stride, Index width, u32 across) {
    for (u32 n = threadIdx.x; n < KEYS * across; n += Tiling::BLOCK) {
      Index key = item.piece * KEYS + n / across, column = n % across * SECTOR;
      prefetch_if(key < chain.key_count && column < width, tensor + Signed(start + key * stride + column));
    }
  };
  prefetch(chain.keys, starts.keys, chain.key_stride, chain.width, Tiling::WIDTH / SECTOR);
  prefetch(chain.values, starts.values, chain.value_stride, chain.value_width, Tiling::VALUE_WIDTH / SECTOR);
}

template <class Tiling, class T, class Rule> DEV void run_item(const Chain<T> &chain, const Rule &rule, Item item) {
  constexpr u32 M = Tiling::FRAGMENTS, KEYS = Tiling::KEYS * Tiling::KEY_WARPS, STAGES = Tiling::STAGES;
  typedef Staged<Tiling, KEYS, Tiling::WIDTH> Keys;
  typedef Staged<Tiling, KEYS, Tiling::VALUE_WIDTH> Values;
  const Staged<Tiling, Tiling::ROWS, Tiling::WIDTH> queries = {shared_address(dynamic_shared())};
  auto keys_of = [&](u32 stage) { return Keys{queries.start + queries.BYTES + stage * (Keys::BYTES + Values::BYTES)}; };
  auto values_of = [&](u32 stage) { return Values{keys_of(stage).start + Keys::BYTES}; };

  const u32 warp = warp_index(), row = warp / Tiling::KEY_WARPS * 16 * M, share = warp % Tiling::KEY_WARPS;
  const Starts starts = rule.starts(spot_of<Tiling>(chain, item, 0));
  auto fetch_queries = [&](Index column) {
    auto start_of = [&](u32 i) {
      Spot<Tiling> at = spot_of<Tiling>(chain, item, item.row + i);
      return rule.starts(at).queries + at.row * chain.query_stride + column;
    };
    queries.fill(chain.queries, start_of, chain.rows - item.row, chain.width - column);
  };
  auto fetch_keys = [&](u32 stage, Index key, Index column) {
    auto start_of = [&](u32 i) { return starts.keys + (key + i) * chain.key_stride + column; };
    keys_of(stage).fill(chain.keys, start_of, chain.key_count - key, chain.width - column);
  };
  auto fetch_values = [&](u32 stage, Index key) {
    auto start_of = [&](u32 i) { return starts.values + (key + i) * chain.value_stride + item.column; };
    values_of(stage).fill(chain.values, start_of, chain.key_count - key, chain.value_width - item.column);
  };
  Tiles<Tiling> now(item), ahead(item);
  auto fetch_ahead = [&](u32 stage) {
    if (ahead.next(chain, rule, item, 0, 1)) {
      fetch_keys(stage, ahead.key, 0);
      fetch_values(stage, ahead.key);
    }
    close_batch();
  };

  if constexpr (!Tiling::WIDE) {
    fetch_queries(0);
#pragma unroll 1
    for (u32 stage = 0; stage < STAGES - 1; stage++) fetch_ahead(stage);
  }
  Fragment<Tiling> fragments[M];
  FOR(m, M) fragments[m].start(chain, item, item.row + row + 16 * m);
  for (u32 stage = 0; now.next(chain, rule, item, item.row + row, 16 * M); stage = (stage + 1) % STAGES) {
    float tiles[M][Tiling::KEYS / 2] = {};
    if constexpr (Tiling::WIDE) {
      for (Index column = 0; !column || column < chain.width; column += Tiling::WIDTH) {
        __syncthreads();
        fetch_queries(column);
        fetch_keys(0, now.key, column);
        if (!column) fetch_values(0, now.key);
        await_copies();
        __syncthreads();
        add_products<Tiling>(tiles, queries, row, keys_of(0), 0);
      }
    } else {
      await_batches<STAGES - 2>();
      __syncthreads();
      fetch_ahead((stage + STAGES - 1) % STAGES);
      add_products<Tiling>(tiles, queries, row, keys_of(stage), share * Tiling::KEYS);
    }
    FOR(m, M) {
      fragments[m].weigh(rule, tiles[m], now.key + share * Tiling::KEYS, now.full);
      fragments[m].rescale();
    }
    add_values<Tiling>(fragments, tiles, values_of(stage), share * Tiling::KEYS);
  }
  await_copies(); // of the queries, where no tile was left
  if constexpr (Tiling::KEY_WARPS > 1)
    merge_warps(chain, rule, item, fragments[0], warp);
  else
    FOR(m, M) fragments[m].end(chain, rule, item, item.row + row + 16 * m);
}

template <class Tiling, class T, class Rule> DEV void run_warps(const Chain<T> &chain, const Rule &rule) {
  if constexpr (!Tiling::WIDE) {
    run_item<Tiling>(chain, rule, item_at<Tiling>(chain, blockIdx.x));
  } else {
    for (Index index = blockIdx.x; index < chain.items; index += gridDim.x)
      run_item<Tiling>(chain, rule, item_at<Tiling>(chain, index));
  }
}
