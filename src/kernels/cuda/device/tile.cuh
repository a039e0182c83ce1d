// The tile schedule: each block takes a box of the nest. An access that its packs do not suit is staged: its part of
// the box moves between memory and shared memory as whole vectors, in its own order, and the threads pick elements
// there.

template <class S> struct Tile : Threads<S> {
  // A row that does not exist has states of its own, which are never stored. So its threads work as the others do, on
  // whatever the box has, and most of their instructions need no predicate.
  struct At : Threads<S>::At {
    bool in_box = true, counts = true; // as `live`, if all tiles were whole; and if all rows existed
  };
  using Threads<S>::lane;
  static constexpr int PACK_ROWS = S::OUTER ? S::WIDTH : 1, PACK_COLUMNS = S::OUTER ? 1 : S::WIDTH;
  Loop loop;
  u32 piece;
  Index tile;
  // The compiler would otherwise add a slot's columns to it by a bitwise or, and not see that they are a constant.
  u32 first_column = S::LANES > 1 ? opaque(lane() * (S::BLOCKED ? S::SLOTS : 1) * PACK_COLUMNS) : 0;

  DEV Tile(const Loop &loop) : loop(loop), piece(blockIdx.x % loop.pieces), tile(blockIdx.x / loop.pieces) {
    if (S::LAST_USE) tile = gridDim.x / loop.pieces - 1 - tile;
  }

  // Where a team repeats, each turn is for the next rows.
  DEV u32 row() const {
    return (Tile::item_in_block() + (S::REPEATS ? this->turn * Tile::BLOCK_ITEMS : 0)) * PACK_ROWS;
  }
  DEV Index partial_row() const { return tile * loop.rows + row(); }

  // Each round is a tile of the columns.
  DEV Index rounds() const { return smaller(loop.chunk, loop.column_tiles - piece * loop.chunk); }
  DEV At corner(Index round) const { return {{0, 0, true, At::ALL, tile, piece * loop.chunk + round}}; }

  DEV At place(Index round, u32 slot) const {
    At at = whole();
    at.column = first_column + slot * (S::BLOCKED ? 1 : S::LANES) * PACK_COLUMNS;
    at.column_tile = corner(round).column_tile;
    at.in_box = at.counts = slot < S::SURE_SLOTS || at.column < loop.columns;
    at.live = at.live && at.in_box;
    return at;
  }

  DEV At whole() const { return {{smaller(Index(row()), loop.rows - PACK_ROWS), 0, row() < loop.rows, At::ALL, tile}}; }
  DEV At leader() const {
    At at = whole();
    at.live = at.live && lane() == 0 && piece == 0;
    return at;
  }
};

// An axis along which a box repeats its run. `left` steps of it lie inside the nest.
struct Side {
  Count extent;
  Index left, stride;
  u32 pitch;
};

// What one thread moves of a box: the same place in every so many runs or, where the box is one run, every BLOCKth
// vector. All of that has one alignment.
struct Comb {
  Index offset, offset_step; // in the tensor
  u32 address, address_step; // in shared memory
  u32 teeth;

  DEV Index offset_of(u32 tooth) const { return offset + tooth * offset_step; }
  DEV u32 address_of(u32 tooth) const { return address + tooth * address_step; }
};

// One tile of a staged access. Each run lies in shared memory at the same alignment as in the tensor, so that whole
// vectors can move whatever that is. Along the side SKEWED, each pack starts a vector further on, in other banks.
//
// The combs lie along side 0, whose `extent` is the runs from one tooth to the next, of `length` in all.
template <class T, class S, int SIDES, int SKEWED> struct Box {
  static constexpr u32 BYTES = sizeof(T), V = 16 / BYTES, BATCH = 4;
  T *tensor;
  Index corner; // the offset of the first element
  u32 origin;   // and its address
  u32 run, length = 1;
  u32 combs;     // for each place in a run
  Count vectors; // in a run, at most
  Side sides[SIDES ? SIDES : 1];

  DEV Box(const T *tensor, Index corner, u32 memory)
      : tensor((T *)tensor), corner(corner), origin(opaque(memory + (u32(u64(tensor)) + u32(corner) * BYTES) % 16)) {}

  // These two take an offset in bytes.
  DEV Pack<T, 1> read(u32 offset, bool on) const {
    Pack<T, 1> one;
    load_shared_if<BYTES>(on, origin + offset, one.word);
    return one;
  }

  DEV void write(u32 offset, bool on, Wide<T> value) const {
    store_shared_if<BYTES>(on, origin + offset, pack<T, 1>(&value).word);
  }

  static DEV u32 skew(int side, u32 steps) { return side == SKEWED ? steps / S::WIDTH * V : 0; }

  // Comb `number`, at the start of its runs.
  DEV Comb comb(u32 number) const {
    const u32 period = sides[0].extent.value;
    Comb it = {corner, period * sides[0].stride, origin, (period * sides[0].pitch + skew(0, period)) * BYTES};
    FOR(side, SIDES) {
      u32 outer = side + 1 < SIDES ? number / sides[side].extent : 0, step = number - outer * sides[side].extent.value;
      if (side == 0) it.teeth = (u32(smaller(Index(length), sides[0].left)) + period - 1 - step) / sides[0].extent;
      if (side > 0 && step >= sides[side].left) it.teeth = 0;
      it.offset += step * sides[side].stride;
      it.address += (step * sides[side].pitch + skew(side, step)) * BYTES;
      number = outer;
    }
    return it;
  }

  static DEV Comb moved(Comb it, i32 elements) {
    it.offset += elements;
    it.address += elements * BYTES;
    return it;
  }

  static DEV u32 head(u32 address) { return address % 16 / BYTES; }

  // Calls use(comb) for this thread's vectors: the WHOLE ones, or all that have some element of a run.
  template <bool WHOLE, class Use> DEV void each_comb(Use use) const {
    constexpr i32 SLACK = WHOLE ? 0 : V - 1;
    if constexpr (SIDES == 0) {
      const i32 first = threadIdx.x * V + (WHOLE ? head(-origin) : -head(origin)), rest = run + SLACK - V - first;
      const u32 teeth = rest < 0 || !combs ? 0 : u32(rest) / (S::BLOCK * V) + 1;
      if (teeth) use(moved({corner, S::BLOCK * V, origin, S::BLOCK * 16, teeth}, first));
    } else {
#pragma unroll 1
      for (u32 i = threadIdx.x; i < combs * vectors.value; i += S::BLOCK) {
        const u32 number = i / vectors;
        const Comb it = comb(number);
        const i32 position = (i - number * vectors.value) * V - head(it.address);
        if (it.teeth && position >= -SLACK && position + i32(V) <= i32(run) + SLACK) use(moved(it, position));
      }
    }
  }

  // The first and last vectors of a run bring their neighbours along, unless they cross an end of the tensor.
  DEV void fill(Index elements) const {
    const auto is_inside = [&](Index offset) { return offset < elements && offset + V <= elements; };
    each_comb</* WHOLE */ false>([&](Comb it) {
      if (is_inside(it.offset) && is_inside(it.offset_of(it.teeth - 1))) return copy(it);
#pragma unroll 1
      for (u32 tooth = 0; tooth < it.teeth; tooth++) {
        const Index offset = it.offset_of(tooth);
        copy_async_if<16>(is_inside(offset), it.address_of(tooth), tensor + offset);
#pragma unroll 1
        for (u32 j = 0; j < (is_inside(offset) ? 0 : V); j++) {
          const Pack<T, 1> one = load_one(tensor, offset + j, offset + j < elements);
          store_shared_if<BYTES>(true, it.address_of(tooth) + j * BYTES, one.word);
        }
      }
    });
  }

  DEV void copy(Comb it) const {
#pragma unroll 1
    for (u32 first = 0; first < it.teeth; first += BATCH)
      FOR(k, BATCH) copy_async_if<16>(first + k < it.teeth, it.address_of(first + k), tensor + it.offset_of(first + k));
  }

  // COUNT elements at each tooth.
  template <int COUNT> DEV void store(Comb it) const {
#pragma unroll 1
    for (u32 first = 0; first < it.teeth; first += BATCH) {
      Unset<T, COUNT> parts[BATCH];
      FOR(k, BATCH) load_shared_if<COUNT * BYTES>(first + k < it.teeth, it.address_of(first + k), parts[k].word);
      FOR(k, BATCH)
        store_aligned<S::LAST_USE>(tensor + Signed(it.offset_of(first + k)), parts[k], first + k < it.teeth);
    }
  }

  // The elements of a run before its first whole vector, and after its last, have a thread each.
  DEV void flush_edges() const {
#pragma unroll 1
    for (u32 i = threadIdx.x; i < combs * 2 * V; i += S::BLOCK) {
      const Comb it = SIDES ? comb(i / (2 * V)) : Comb{corner, 0, origin, 0, 1};
      const u32 before = smaller(head(-it.address), run), after = (run - before) % V, place = i % (2 * V);
      if (place < before + after) store<1>(moved(it, place < before ? place : run - before - after + place));
    }
  }

  DEV void flush() const {
    each_comb</* WHOLE */ true>([&](Comb it) { store<V>(it); });
    u32 ends = head(origin) | run;
    FOR(side, SIDES) ends |= sides[side].pitch;
    if (ends % V) flush_edges();
  }
};
