// The tile schedule: each block takes a box of the nest. An access that its packs do not suit is staged: its part of
// the box moves between memory and shared memory as whole vectors, in its own order, and the threads pick elements
// there.

template <class S> struct Tile : Threads<S> {
  using typename Threads<S>::At;
  using Threads<S>::lane;
  static constexpr int PACK_ROWS = S::OUTER ? S::WIDTH : 1, PACK_COLUMNS = S::OUTER ? 1 : S::WIDTH;
  Loop loop;
  u32 piece;
  Index tile;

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
  DEV At corner(Index round) const { return {0, 0, true, At::ALL, tile, piece * loop.chunk + round}; }

  DEV At place(Index round, u32 slot) const {
    At at = whole();
    at.column = (S::BLOCKED ? lane() * S::SLOTS + slot : slot * S::LANES + lane()) * PACK_COLUMNS;
    at.column_tile = corner(round).column_tile;
    at.live = at.live && (slot < S::SURE_SLOTS || at.column < loop.columns);
    return at;
  }

  DEV At whole() const { return {row(), 0, row() < loop.rows, At::ALL, tile}; }
  DEV At leader() const {
    At at = whole();
    at.live = at.live && lane() == 0 && piece == 0;
    return at;
  }
};

template <int BYTES> struct Unsigned { typedef u8 Type; };
template <> struct Unsigned<2> { typedef u16 Type; };
template <> struct Unsigned<4> { typedef u32 Type; };
template <> struct Unsigned<8> { typedef u64 Type; };

// An axis along which a box repeats its run. `left` steps of it lie inside the nest.
struct Side {
  Count extent;
  Index left, stride;
  u32 pitch;
};

// One tile of a staged access. Each run lies in shared memory at the same alignment as in the tensor, so that whole
// vectors can move whatever that is. Along the side SKEWED, each pack starts a vector further on, in other banks.
template <class T, class S, int SIDES, int SKEWED> struct Box {
  typedef typename Unsigned<sizeof(T)>::Type Bits;
  static constexpr u32 V = 16 / sizeof(T);
  T *tensor;
  Bits *shared;
  Index corner; // the offset of the first element
  u32 head;     // and its place in a vector
  u32 run, total;
  Count vectors; // in a run
  Side sides[SIDES ? SIDES : 1];

  DEV Box(const T *tensor, Index corner, char *memory)
      : tensor((T *)tensor), shared((Bits *)memory), corner(corner), head((u64(tensor) / sizeof(T) + corner) % V) {}

  DEV Pack<T, 1> read(u32 offset, bool on) const {
    Pack<T, 1> one;
    load_shared_if<sizeof(T)>(on, shared + head + offset, one.word);
    return one;
  }

  static DEV Bits as_bits(Pack<T, 1> one) { return Bits(u64(one.word[one.WORDS - 1]) << 32 | one.word[0]); }

  DEV void write(u32 offset, bool on, Wide<T> value) const {
    store_shared_if(on, shared + head + offset, as_bits(pack<T, 1>(&value)));
  }

  // Calls move(offset in the tensor, the same place in shared memory, position in its run) for this thread's vectors.
  template <class Move> DEV void each_vector(Move move) const {
#pragma unroll 2
    for (u32 i = threadIdx.x; i < total; i += S::BLOCK) {
      u32 rest = SIDES ? i / vectors : 0, vector = i - rest * vectors.value, in_shared = head;
      Index offset = corner;
      bool inside = true;
      FOR(side, SIDES) {
        u32 outer = side + 1 < SIDES ? rest / sides[side].extent : 0, step = rest - outer * sides[side].extent.value;
        inside = inside && step < sides[side].left;
        offset += step * sides[side].stride;
        in_shared += step * sides[side].pitch + (side == SKEWED ? step / S::WIDTH * V : 0);
        rest = outer;
      }
      i32 position = vector * V - in_shared % V;
      if (inside && position < i32(run)) move(offset + position, shared + (in_shared + position), position);
    }
  }

  // The first and last vectors of a run bring their neighbours along, unless they cross an end of the tensor.
  DEV void fill(Index length) const {
    each_vector([&](Index offset, Bits *to, i32) {
      if (Signed(offset) >= 0 && offset + V <= length) return copy_async<16>(to, tensor + offset);
#pragma unroll 1
      for (u32 j = 0; j < V; j++) to[j] = as_bits(load_one(tensor, offset + j, offset + j < length));
    });
  }

  // Stores COUNT elements from number `first` of a vector on, if `on`, and steps past them.
  template <u32 COUNT> static DEV void store_part(T *to, const Bits *from, u32 &first, bool on) {
    Pack<T, COUNT> part = Unset<T, COUNT>();
    load_shared_if<COUNT * sizeof(T)>(on, from + first, part.word);
    store_aligned(to + first, part, on);
    first += on * COUNT;
  }

  // The elements of a vector from `first` to below `end`, in as few aligned stores as there can be.
  template <u32 COUNT = 1> static DEV void store_parts(T *to, const Bits *from, u32 &first, u32 end) {
    store_part<COUNT>(to, from, first, first & COUNT && first + COUNT <= end);
    if constexpr (2 * COUNT < V) store_parts<2 * COUNT>(to, from, first, end);
    store_part<COUNT>(to, from, first, first + COUNT <= end);
  }

  DEV void flush() const {
    each_vector([&](Index offset, const Bits *from, i32 position) {
      Pack<T, V> vector = ((const Words<Pack<T, V>> *)from)->state();
      bool is_whole = position >= 0 && position + V <= run;
      store_aligned<S::LAST_USE>(tensor + Signed(offset), vector, is_whole);
      u32 first = larger(-position, 0);
      if (!is_whole) store_parts(tensor + Signed(offset), from, first, smaller(run - position, u32(V)));
    });
  }
};
