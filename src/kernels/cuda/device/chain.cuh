// What the kernels of a chain share: its items of work, the tiles of keys that a mask leaves, and the running softmax.
//
// A kernel's text gives a Tiling, and a Rule of these, which are lowered from the graph:
//   scale                     where it SCALES: all that `full_score` would do is to multiply by this
//   starts(at)                where the four matrices of a batch begin
//   bounds(at, span)          by their indices, whether a span of queries and keys is all masked, or not at all
//   key_bounds(at)            the same for a pair of keys, by their data
//   score(lane, tile)         turns a lane's products into scores; where there is no softmax, into weights
//   full_score(lane, tile)    the same for a tile that is full by both bounds, and ends before the keys do
//   weigh(lane, tile)         turns a softmax's powers into weights
//   finish(at, largest, sum)  the factor of a row's result, where the sum is of exp(score - largest)

constexpr float LOG2_E = 1.4426950408889634f;

#define INLINED __attribute__((always_inline))

template <class Starts, class Bounds, class KeyBounds, class Score, class FullScore, class Weigh, class Finish>
struct Rule {
  float scale;
  Starts starts;
  Bounds bounds;
  KeyBounds key_bounds;
  Score score;
  FullScore full_score;
  Weigh weigh;
  Finish finish;
};

template <class... Functions> DEV Rule<Functions...> rule_of(float scale, Functions... functions) {
  return {scale, functions...};
}

struct Starts {
  Index queries, keys, values, result;
};

struct Span {
  Index first_query, last_query, first_key, last_key;
};

struct Masking {
  bool empty, full;
};

// A count that indices are divided by.
struct Radix {
  Index count;
  Divisor divisor;

  // Takes the lowest digit off `number`.
  DEV Index take(Index &number) const {
    Index rest = number / divisor, digit = number - rest * count;
    number = rest;
    return digit;
  }
};

// The heads that share their keys may be folded into one group of rows. Otherwise a group is one matrix of the batch.
template <class T> struct Chain {
  const T *queries, *keys, *values;
  T *result;
  float *parts;
  Index query_stride, key_stride, value_stride, result_stride, result_step;
  Index key_count, width, value_width;
  Index items, heads, rows; // the second two, of a group
  Radix query_count, pieces, slices, blocks;
  Radix together; // groups whose blocks take turns, so that the longest rows of all come first
};

DEV u32 lane_index() { return threadIdx.x % 32; }

// The shuffle tells the compiler that all lanes have the same.
DEV u32 warp_index() { return shuffle_from(threadIdx.x / 32, 0); }

// A block of rows, with its share of the keys and its slice of the result's columns.
struct Item {
  Index batch, row, piece, column;
};

template <class Tiling, class T> DEV Item item_at(const Chain<T> &chain, Index index) {
  Item item;
  item.piece = Tiling::SPLIT ? chain.pieces.take(index) : 0;
  item.column = Tiling::WIDE ? chain.slices.take(index) * Tiling::VALUE_WIDTH : 0;
  Index turn = Tiling::BOUNDED ? chain.together.take(index) : 0;
  item.row = (chain.blocks.count - 1 - chain.blocks.take(index)) * Tiling::ROWS;
  Index group = Tiling::BOUNDED ? index * chain.together.count + turn : index;
  item.batch = Tiling::FOLDED ? group * chain.heads : group;
  return item;
}

// To the rule a row is a query, a column a key, and a tile of rows a matrix of the batch.
template <class Tiling> using Spot = Place<2, !Tiling::PAIRED>;

// A pair that is off is 0. Were it left unset, ptxas would keep its register from one tile to the next.
template <class T> DEV Pack<T, 2> load_vector(Place<2, false> at, const T *tensor, Index offset, bool on) {
  Pack<T, 2> pair;
  load_aligned(pair, tensor + Signed(offset), on && at.live);
  return pair;
}

// A row past the end of its group stands for the last one.
template <class Tiling, class T> DEV Spot<Tiling> spot_of(const Chain<T> &chain, const Item &item, Index row) {
  Index head = smaller(row, chain.rows - 1), query = Tiling::FOLDED ? chain.query_count.take(head) : head;
  return {query, 0, true, Spot<Tiling>::ALL, item.batch + (Tiling::FOLDED ? head : 0)};
}

// The tiles of an item that are not wholly masked, in order. Pieces take turns, which shares out what a mask leaves. A
// warp finds 32 tiles at a time, and sees whether they are full for the `rows` from `row`.
template <class Tiling> struct Tiles {
  static constexpr u32 KEYS = Tiling::KEYS * Tiling::KEY_WARPS;
  Index first = 0, end; // of those 32, and of the keys that have been looked at
  u32 left = 0, fulls = 0;
  Index key;
  bool full = true;

  DEV Tiles(const Item &item) : end(item.piece * KEYS) {}

  template <class T> static DEV Index step(const Chain<T> &chain) {
    return Tiling::SPLIT ? KEYS * chain.pieces.count : KEYS;
  }

  // Of the lane's own tile.
  template <class T, class Rule>
  DEV Masking by_indices(const Chain<T> &chain, const Rule &rule, const Item &item, Index row, u32 rows) const {
    Spot<Tiling> top = spot_of<Tiling>(chain, item, row), bottom = spot_of<Tiling>(chain, item, row + rows - 1);
    Index from = first + lane_index() * step(chain);
    Span span = {top.row, bottom.row, from, smaller(from + KEYS, chain.key_count) - 1};
    if (from >= chain.key_count) return {true, false};
    if (top.row_tile != bottom.row_tile) {
      if (Tiling::BOUNDED_BY_BATCH) return {false, false};
      span.first_query = 0;
      span.last_query = chain.query_count.count - 1;
    }
    return rule.bounds(top, span);
  }

  // The lanes share each tile's keys.
  template <class T, class Rule> DEV void narrow_by_keys(const Chain<T> &chain, const Rule &rule, const Item &item) {
    u32 unmasked = 0, masked = 0; // a bit for each tile that has such a key
    Spot<Tiling> at = spot_of<Tiling>(chain, item, item.row);
#pragma unroll 1
    for (u32 tile = 0, count = 32 - __clz(left); tile < count; tile++) {
      FOR(i, (KEYS + 63) / 64) {
        u32 within = 64 * i + 2 * lane_index();
        at.column = first + tile * step(chain) + within;
        at.live = within < KEYS && at.column < chain.key_count;
        at.mask = at.column + 1 < chain.key_count ? 3 : 1;
        Masking pair = rule.key_bounds(at);
        unmasked |= u32(!pair.empty) << tile;
        masked |= u32(!pair.full) << tile;
      }
    }
    FOR(i, 5) {
      unmasked |= shuffle_xor(unmasked, 1 << i);
      masked |= shuffle_xor(masked, 1 << i);
    }
    left &= shuffle_from(unmasked, 0);
    fulls &= ~masked;
  }

  template <class T, class Rule>
  DEV bool next(const Chain<T> &chain, const Rule &rule, const Item &item, Index row, u32 rows) {
    if constexpr (Tiling::BOUNDED) {
      for (; !left; end += 32 * step(chain)) {
        if (end >= chain.key_count) return false;
        first = end;
        left = vote(!by_indices(chain, rule, item, item.row, Tiling::ROWS).empty);
        fulls = vote(by_indices(chain, rule, item, row, rows).full);
        if constexpr (Tiling::BOUNDED_BY_KEYS) narrow_by_keys(chain, rule, item);
      }
      u32 lowest = __ffs(left) - 1;
      left &= left - 1;
      key = first + lowest * step(chain);
      full = fulls >> lowest & 1;
    } else {
      key = end;
      end += step(chain);
    }
    return key < chain.key_count;
  }
};

// A lane's part of a tile of scores: in each of two rows, a pair of keys in every 8.
template <class Tiling> struct Lane {
  static constexpr int PAIRS = Tiling::KEYS / 8;
  Spot<Tiling> rows[2];
  Index key, key_count;

  // It is only asked now and then. Its branches also keep a tile's loads from all being in registers at once.
  DEV bool ends_before(int pair) const { return pair && pair % 4 == 0 && key / 8 * 8 + 8 * pair >= key_count; }

  DEV void move_to_pair(Spot<Tiling> &at, int pair, bool is_inside) const {
    at.column = key + 8 * pair;
    at.live = is_inside || at.column < key_count;
    at.mask = is_inside || at.column + 1 < key_count ? 3 : 1;
  }

  DEV void move_to_row(Spot<Tiling> &at, int r) const {
    at.row = rows[r].row;
    at.row_tile = rows[r].row_tile;
  }

  DEV void fill_past_end(float *tile, float filling) const {
    Signed left = key_count - key;
    FOR(i, 4 * PAIRS) tile[i] = i / 4 * 8 + i % 2 < left ? tile[i] : filling;
  }
};

DEV float from_lane_xor(float x, int mask) { return __uint_as_float(shuffle_xor(__float_as_uint(x), mask)); }

// While a row has no score above -inf, its powers are taken about 0, and so are 0.
DEV float centre_for(float largest) { return largest == -infinity<float>() ? 0 : largest; }

// What some of the keys add to a row, spread over a warp. In memory it is its columns, its largest score and its sum.
template <class Tiling> struct Part {
  typedef typename Tiling::Element T;
  static constexpr int COLUMNS = Tiling::VALUE_WIDTH, EACH = (COLUMNS + 31) / 32, FLOATS = COLUMNS + 2;
  float result[EACH] = {}, largest = -infinity<float>(), sum = 0;

  static DEV u32 column(int i) { return 32 * i + lane_index(); }

  // Adds parts that lie `stride` apart, BATCH at a time. A lane finds the weight of each, while all their loads are
  // under way.
  template <int BATCH, class Read> DEV void merge(const float *parts, u32 stride, u32 count, Read read) {
    for (u32 first = 0; first < count; first += BATCH, parts += BATCH * stride) {
      const u32 own = lane_index() % BATCH;
      const bool exists = first + own < count;
      float top = read(parts + own * stride + COLUMNS, exists),
            total = read(parts + own * stride + COLUMNS + 1, exists);
      float columns[BATCH][EACH];
      FOR(k, BATCH)
        FOR(i, EACH)
          columns[k][i] = read(parts + lane_index() + (k * stride + 32 * i), first + k < count && column(i) < COLUMNS);
      top = exists ? top : -infinity<float>();
      float most = max_or_nan(top, largest);
      FOR(i, 5)
        if (1 << i < BATCH) most = max_or_nan(most, from_lane_xor(most, 1 << i));
      auto decay = [&](float from) {
        return Tiling::SOFTMAX ? exp2_approx(times(from - centre_for(most), LOG2_E)) : 1;
      };
      const float weight = decay(top);
      total = times(total, weight);
      FOR(i, 5)
        if (1 << i < BATCH) total += from_lane_xor(total, 1 << i);
      sum = fma(sum, decay(largest), total);
      FOR(i, EACH) result[i] = times(result[i], decay(largest));
      largest = most;
      FOR(k, BATCH) {
        float of_part = __uint_as_float(shuffle_from(__float_as_uint(weight), k));
        FOR(i, EACH) result[i] = fma(columns[k][i], of_part, result[i]);
      }
    }
  }

  DEV void save(float *to) const {
    FOR(i, EACH) store_one(to, column(i), column(i) < COLUMNS, result[i]);
    store_one(to, COLUMNS + lane_index(), lane_index() < 2, lane_index() ? sum : largest);
  }

  template <class Rule> DEV void store(const Chain<T> &chain, const Rule &rule, Spot<Tiling> at) const {
    float factor = rule.finish(at, largest, sum);
    Index start = rule.starts(at).result + at.row * chain.result_stride;
    FOR(i, EACH)
      store_one(chain.result, start + column(i) * chain.result_step, column(i) < chain.value_width,
                factor == 0 ? 0 : times(result[i], factor));
  }

  // Where the pieces of a row lie.
  static DEV float *pieces_of(const Chain<T> &chain, Spot<Tiling> at) {
    return chain.parts + (at.row_tile * chain.query_count.count + at.row) * chain.pieces.count * FLOATS;
  }
};

// The second kernel has a warp for each row.
template <class Tiling, class T, class Rule> DEV void merge_pieces(const Chain<T> &chain, const Rule &rule) {
  Index batch = blockIdx.x, query = chain.query_count.take(batch);
  Spot<Tiling> at = {query, 0, true, Spot<Tiling>::ALL, batch};
  Part<Tiling> part;
  part.template merge<(Part<Tiling>::EACH > 2 ? 16 : 32)>(
      part.pieces_of(chain, at), part.FLOATS, chain.pieces.count,
      [](const float *from, bool on) { return load_one(from, 0, on)[0]; });
  part.store(chain, rule, at);
}

// Sixteen rows of the result, as they build up in a warp's accumulators.
template <class Tiling> struct Fragment {
  typedef typename Tiling::Element T;
  static constexpr int SCORES = Tiling::KEYS / 2, COLUMNS = Tiling::VALUE_WIDTH;
  float result[COLUMNS / 2], largest[2], sum[2], decay[2];
  Lane<Tiling> lane;

  DEV void start(const Chain<T> &chain, const Item &item, Index row) {
    FOR(i, COLUMNS / 2) result[i] = 0;
    FOR(r, 2) {
      lane.rows[r] = spot_of<Tiling>(chain, item, row + lane_index() / 4 + 8 * r);
      largest[r] = -infinity<float>();
      sum[r] = 0;
    }
    lane.key_count = chain.key_count;
  }

  // The scores are the tile times a positive scale. Their powers take one multiply-add and one exp2 each, but the
  // rounding of that offset would show in f32, and after a huge mask.
  DEV void exponentiate(float (&tile)[SCORES], float scale) {
    float centre[2], offset[2];
    FOR(r, 2) {
      float most = max_or_nan(tile[2 * r], tile[2 * r + 1]);
      FOR(i, SCORES / 4)
        if (i) most = max_or_nan(most, max_or_nan(tile[4 * i + 2 * r], tile[4 * i + 2 * r + 1]));
      FOR(i, 2) most = max_or_nan(most, from_lane_xor(most, 1 << i));
      most = max_or_nan(times(most, scale), largest[r]);
      centre[r] = centre_for(most);
      decay[r] = exp2_approx(times(largest[r] - centre[r], LOG2_E));
      largest[r] = most;
      offset[r] = times(-centre[r], LOG2_E);
      sum[r] = times(sum[r], decay[r]);
    }
    if (!HALF<T> || !(fabs(offset[0]) + fabs(offset[1]) < 1024)) {
      FOR(i, SCORES) tile[i] = times(tile[i], scale) - centre[i / 2 % 2];
      FOR(r, 2) offset[r] = 0;
      scale = 1;
    }
    FOR(i, SCORES) {
      tile[i] = exp2_approx(fma(tile[i], times(scale, LOG2_E), offset[i / 2 % 2]));
      sum[i / 2 % 2] += tile[i];
    }
  }

  // Turns the products with the keys from `key` on into weights. It leaves alone `result`, which may be in use.
  template <class Rule> DEV void weigh(const Rule &rule, float (&tile)[SCORES], Index key, bool full) {
    const bool only_scales = Tiling::SCALES && full && rule.scale > 0x1p-30f && rule.scale < 0x1p30f;
    const bool is_inside = key + Tiling::KEYS <= lane.key_count;
    lane.key = key + lane_index() % 4 * 2;
    if (!Tiling::SCALES && full && is_inside)
      rule.full_score(lane, tile);
    else if (!only_scales)
      rule.score(lane, tile);
    if (!is_inside) lane.fill_past_end(tile, Tiling::SOFTMAX ? -infinity<float>() : 0);
    if constexpr (Tiling::SOFTMAX) exponentiate(tile, only_scales ? rule.scale : 1);
    if constexpr (Tiling::WEIGHS) {
      rule.weigh(lane, tile);
      if (!is_inside) lane.fill_past_end(tile, 0);
    }
  }

  // After `weigh`, and before those weights are used.
  DEV void rescale() {
    if constexpr (Tiling::SOFTMAX)
      FOR(i, COLUMNS / 2) result[i] = times(result[i], decay[i / 2 % 2]);
  }

  DEV float whole_sum(int r) const {
    float total = sum[r];
    FOR(i, 2) total += from_lane_xor(total, 1 << i);
    return total;
  }

  // The four lanes of a row each have a word of four packs. They exchange those, so that each has one pack.
  static DEV void transpose_words(u32 (&words)[4]) {
    FOR(round, 2)
      FOR(pair, 2) {
        const int bit = 1 << round, low = pair << (1 - round), high = low + bit;
        bool is_upper = lane_index() & bit;
        u32 other = shuffle_xor(is_upper ? words[low] : words[high], bit);
        words[low] = is_upper ? other : words[low];
        words[high] = is_upper ? words[high] : other;
      }
  }

  // As a Part, for the second kernel.
  DEV void save(const Chain<T> &chain, const Item &item, Index row) const {
    FOR(r, 2) {
      float *to = Part<Tiling>::pieces_of(chain, lane.rows[r]) + item.piece * Part<Tiling>::FLOATS;
      const float ends[] = {largest[r], whole_sum(r)};
      bool inside = row + lane_index() / 4 + 8 * r < chain.rows;
      FOR(i, COLUMNS / 8)
        store_aligned(to + 8 * i + lane_index() % 4 * 2, pack<float, 2>(result + 4 * i + 2 * r), inside);
      store_aligned(to + COLUMNS, pack<float, 2>(ends), inside && lane_index() % 4 == 0);
    }
  }

  template <class Rule> DEV void end(const Chain<T> &chain, const Rule &rule, const Item &item, Index row) const {
    if constexpr (Tiling::SPLIT)
      save(chain, item, row);
    else
      store(chain, rule, item, row);
  }

  // A factor of 0 comes of a guard, which also clears a row that is NaN.
  template <class Rule> DEV void store(const Chain<T> &chain, const Rule &rule, const Item &item, Index row) const {
    const u32 t = lane_index() % 4;
    FOR(r, 2) {
      const Spot<Tiling> &at = lane.rows[r];
      float factor = rule.finish(at, largest[r], whole_sum(r));
      bool inside = row + lane_index() / 4 + 8 * r < chain.rows;
      Index start = rule.starts(at).result + at.row * chain.result_stride;
      auto pair_at = [&](int i) {
        float pair[] = {times(result[4 * i + 2 * r], factor), times(result[4 * i + 2 * r + 1], factor)};
        Pack<T, 2> packed = pack<T, 2>(pair);
        FOR(k, packed.WORDS) packed.word[k] = factor == 0 ? 0 : packed.word[k];
        return packed;
      };
      T *to = chain.result + Signed(start);
      if constexpr (Tiling::ALIGNED && HALF<T>) {
        FOR(quad, (COLUMNS + 31) / 32) {
          Pack<T, 8> packed;
          FOR(i, 4) packed.word[i] = 4 * quad + i < COLUMNS / 8 ? pair_at((4 * quad + i) % (COLUMNS / 8)).word[0] : 0;
          transpose_words(packed.word);
          Index column = item.column + 32 * quad + 8 * t;
          store_aligned(to + column, packed, inside && column < chain.value_width);
        }
      } else {
        FOR(i, COLUMNS / 8) {
          Index column = item.column + 8 * i + 2 * t;
          if constexpr (Tiling::ALIGNED)
            store_aligned(to + column, pair_at(i), inside && column < chain.value_width);
          else
            FOR(j, 2)
              store_aligned(to + Signed((column + j) * chain.result_step), pair_at(i).element(j),
                            inside && column + j < chain.value_width);
        }
      }
    }
  }
};
