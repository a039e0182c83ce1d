// What all schedules share: the numbers of a call, shared memory, clusters and partial results.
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
template <class T, class S> struct Cells {
  static constexpr int V = S::WIDTH, STEPS = Pack<T, V>::STEPS, WORDS = Pack<T, V>::WORDS / STEPS;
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
      write(slot, load_vector(at, tensor, offset, on, length));
    else if (at.live)
      FOR(step, STEPS) copy_async<4 * WORDS>(&cell(slot, step), (const char *)(tensor + Signed(offset)) + 16 * step);
  }
};

// ---- Clusters

// The pieces of some rows as one cluster. Each block sends its results to all, and waits for all that is sent to it, so
// it may exit afterwards. Two mailboxes take turns: with a barrier of the block between two exchanges, a peer can be
// one exchange ahead, never two.
struct Cluster {
  static constexpr int MOST_BLOCKS = 16;
  u64 *boxes;
  char *parts;
  u32 blocks, rank, part_bytes, turn = 0;

  // `bytes` is the most that one block sends in an exchange.
  DEV Cluster(Shared &shared, u32 blocks, u32 rank, u32 bytes)
      : blocks(blocks), rank(rank), part_bytes((bytes + 15) / 16 * 16) {
    boxes = (u64 *)shared.take(16 + 2 * blocks * part_bytes);
    parts = (char *)(boxes + 2);
    if (threadIdx.x == 0)
      FOR(k, 2) mailbox_open(boxes + k);
    cluster_arrive();
  }

  // Call once, between starting the loads and the first exchange.
  DEV void meet() const { cluster_wait(); }

  template <class State> DEV Words<State> *inbox() const {
    return (Words<State> *)(parts + turn % 2 * blocks * part_bytes);
  }

  // Sends this block's state number `item` of `items`. Each of `sharers` threads has it, and serves some of the peers.
  template <class State> DEV void send(const State &state, u32 item, u32 items, u32 sharer, u32 sharers) const {
    Words<State> own = Words<State>::of(state);
#pragma unroll 1
    for (u32 peer = sharer; peer < blocks; peer += sharers)
      for (int k = 0; k < own.COUNT; k += own.STEP)
        mailbox_send<Words<State>::STEP>(boxes + turn % 2, peer, inbox<State>()[rank * items + item].word + k,
                                         own.word + k);
  }

  // Gives `items` states of each block in turn.
  template <class State> DEV const Words<State> *receive(u32 items) {
    const Words<State> *all = inbox<State>();
    if (threadIdx.x == 0) mailbox_expect(boxes + turn % 2, blocks * items * sizeof *all);
    mailbox_wait(boxes + turn % 2, turn / 2 % 2);
    turn++;
    return all;
  }
};
