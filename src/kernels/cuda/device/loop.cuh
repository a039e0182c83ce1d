// What all schedules share: the numbers of a call, shared memory and partial results.
//
// Each schedule is a class over a Tiling, which holds what the kernel was compiled for. Its `place` says where one of a
// thread's packs lies, `whole` does so for work that is the same in all columns, and `leader` for such work that only
// one thread should do.

// A kernel sets the fields that it has parameters for.
struct Loop {
  Index rows = 1, columns = 1; // of the loop, or of a tile
  Index tiles = 1, column_tiles = 1;
  u32 pieces = 1;                 // of a row, each for one block
  Index chunk = 0, rounds = 1;    // from one piece to the next; and a thread's rounds in each
  u32 head_per_row = 0, head = 0; // row r is peeled by head_per_row * r + head elements, which aligns its packs
  u32 shared_slots = 0, repeats = 1;
  Count lanes = {}, across = {}, inner = {}, kept = {}; // see fold.cuh
  u32 sharers = 1;

  // A run of states for each piece, with one for each row.
  char *partials = nullptr;
  Index partial_rows = 0;
  u32 partial_pieces = 0;

  template <class State> DEV State *partial(u32 piece, Index row) const {
    return (State *)partials + (u64(piece) * partial_rows + Signed(row));
  }
};

// The packs of a row that one thread takes.
template <class S> struct Walk {
  Index first, end, slot_step, round_step;

  DEV Walk(const Loop &loop, u32 piece, u32 lane, u32 lanes, Index packs)
      : first(piece * loop.chunk + lane * (S::BLOCKED ? S::SLOTS : 1)),
        end(S::INTERLEAVED || !S::IN_PIECES ? packs : smaller((piece + 1) * loop.chunk, packs)),
        slot_step(S::BLOCKED ? 1 : lanes), round_step(S::SLOTS * lanes * (S::INTERLEAVED ? loop.pieces : 1)) {}

  DEV Index pack(Index round, u32 slot) const { return first + round * round_step + slot * slot_step; }

  // The slots that have a pack, up to `most`.
  DEV u32 filled_slots(u32 most) const {
    return smaller(Index(most), (larger(end, first) - first + slot_step - 1) / slot_step);
  }
};

// ---- Shared memory

// Hands out the block's dynamic shared memory.
struct Shared {
  char *rest = dynamic_shared();

  DEV char *take(u32 bytes) {
    char *taken = rest;
    rest += (bytes + 127) / 128 * 128;
    return taken;
  }
};

// Packs that are held in shared memory. A thread reads back only what it put there, so no barrier is needed.
template <class T, int V, class S> struct Cells {
  static constexpr int STEPS = Pack<T, V>::STEPS, WORDS = Pack<T, V>::WORDS / STEPS;
  struct __align__(4 * WORDS) Cell {
    u32 word[WORDS];
  }
  *cells;

  DEV Cells(Shared &shared, u32 slots)
      : cells((Cell *)shared.take(slots * STEPS * S::BLOCK * sizeof(Cell)) + threadIdx.x) {}
  DEV Cell &cell(u32 slot, int step) const { return cells[(slot * STEPS + step) * S::BLOCK]; }

  DEV Pack<T, V> read(u32 slot) const {
    Pack<T, V> pack;
    FOR(step, STEPS) {
      Cell copy = cell(slot, step);
      FOR(k, WORDS) pack.word[step * WORDS + k] = copy.word[k];
    }
    return pack;
  }

  DEV void write(u32 slot, const Pack<T, V> &pack) const {
    FOR(step, STEPS) {
      Cell copy;
      FOR(k, WORDS) copy.word[k] = pack.word[step * WORDS + k];
      cell(slot, step) = copy;
    }
  }

  // As write(slot, load_vector(...)), without waiting for the load.
  template <bool RAGGED>
  DEV void copy(u32 slot, Place<V, RAGGED> at, const T *tensor, Index offset, bool on, Index length = 0) const {
    if (Pack<T, V>::BYTES < 4 || !on || !is_inside(at, offset, length))
      write(slot, load_guarded(at, tensor, offset, on, length));
    else
      FOR(step, STEPS) {
        const char *from = (const char *)(tensor + Signed(offset)) + 16 * step;
        copy_async_if<4 * WORDS>(at.live, shared_address(&cell(slot, step)), from);
      }
  }
};

// Cells that are fewer than a thread's packs. Each round has its place in the ring, and is copied there some rounds
// before its turn. Passes take turns in direction, so that each starts on the rounds that the last one left.
// fill(round, cell) starts a round's copies, and work(round, cell) uses them.
template <class S> struct Ring {
  static constexpr int AHEAD = 4; // rounds on their way at once; the ring has room for at least as many
  u32 rounds, cells, cell = 0;

  DEV Ring(const Loop &loop) : rounds(loop.rounds), cells(loop.shared_slots) {}
  DEV u32 after(u32 from) const { return from + S::SLOTS < cells ? from + S::SLOTS : 0; }

  template <class Fill> DEV void start(Fill fill) const {
#pragma unroll 1
    for (u32 round = 0; round < AHEAD; round++) {
      if (round < rounds) fill(round, round * S::SLOTS);
      close_batch();
    }
  }

  template <int PASS, class Fill, class Work> DEV void pass(Fill fill, Work work) {
    constexpr bool BACKWARDS = PASS % 2;
    const u32 ahead = PASS ? cells / S::SLOTS : AHEAD;
    u32 free = after((AHEAD - 1) * S::SLOTS); // only the first pass finds cells that have never been used
#pragma unroll 1
    for (u32 step = 0; step < rounds; step++) {
      const u32 round = BACKWARDS ? rounds - 1 - step : step;
      if (BACKWARDS) cell = (cell ? cell : cells) - S::SLOTS;
      await_batches<AHEAD - 1>();
      work(round, cell);
      if (step + ahead < rounds) fill(BACKWARDS ? round - ahead : round + ahead, PASS ? cell : free);
      close_batch();
      if (!BACKWARDS) cell = after(cell);
      free = after(free);
    }
  }
};
