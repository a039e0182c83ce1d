// The team schedule: reductions over the columns, and whatever follows them. Every sum has a fixed order.
//
// A team is LANES threads along the columns. Its packs lie along its one row or, if DOWN, down the columns: then the
// team is also ACROSS threads wide, for as many neighbouring packs of rows, and each thread has a state for each lane.
// Long rows are cut into `pieces` of `chunk` packs, one for each block. The pieces meet in a cluster, or leave
// partial results for the next kernel.

struct Loop {
  Index rows, columns, chunk;
  u32 pieces;
  u32 head_per_row, head; // row r is peeled by head_per_row * r + head elements, which aligns its packs
};

template <int V, bool RAGGED, bool DOWN, int LANES, int ACROSS, int BLOCK> struct Team {
  static constexpr int THREADS = LANES * ACROSS, TEAMS = BLOCK / THREADS, WARPS = (THREADS + 31) / 32;
  static constexpr int IN_WARP = THREADS < 32 ? THREADS : 32, BLOCK_ITEMS = TEAMS * ACROSS;
  Loop loop;
  u32 piece, round = 0;
  Index item; // the row, or the pack of rows
  Cut<V, RAGGED> cut;

  DEV Team(Loop loop)
      : loop(loop), piece(blockIdx.x % loop.pieces),
        item(Index(blockIdx.x / loop.pieces) * BLOCK_ITEMS + item_in_block()),
        cut(DOWN ? loop.rows : loop.columns, loop.head_per_row * u32(item) + loop.head) {}

  static DEV u32 in_block() { return TEAMS > 1 ? threadIdx.x / THREADS : 0; }
  static DEV u32 lane() { return threadIdx.x % THREADS / ACROSS; }
  static DEV u32 across() { return threadIdx.x % ACROSS; }
  static DEV u32 item_in_block() { return in_block() * ACROSS + across(); }
  DEV bool live() const { return item < (DOWN ? cut.packs : loop.rows); }

  // The same for every thread of the grid, so that a loop over them may hold a barrier.
  DEV Index slots() const { return (loop.chunk + LANES - 1) / LANES; }
  // The first slot of the last round. With no slots it wraps, and so is past them.
  DEV Index last_round(u32 step) const { return (slots() - 1) / step * step; }

  DEV Index first_pack() const { return piece * loop.chunk + lane(); }
  DEV Index end_pack() const { return live() ? smaller((piece + 1) * loop.chunk, DOWN ? loop.columns : cut.packs) : 0; }

  // This thread's slots that have a pack, up to `most`.
  DEV u32 filled_slots(u32 most) const {
    return smaller(Index(most), (larger(end_pack(), first_pack()) - first_pack() + LANES - 1) / LANES);
  }

  DEV Lanes<V, RAGGED> lanes(Index slot, bool is_filled = false) const {
    Index pack = first_pack() + slot * LANES;
    bool inside = is_filled || pack < end_pack();
    if constexpr (DOWN)
      return {cut.start(item), pack, inside, cut.mask(item)};
    else
      return {item, cut.start(pack), inside, cut.mask(pack)};
  }

  DEV Lanes<V, RAGGED> corner() const { return {item - item_in_block(), 0, true, 0}; }

  // For work that is the same in all columns; and for such work that only one thread should do.
  DEV Lanes<V, RAGGED> whole() const { return {DOWN ? cut.start(item) : item, 0, live(), DOWN ? cut.mask(item) : 0}; }
  DEV Lanes<V, RAGGED> leader() const {
    Lanes<V, RAGGED> at = whole();
    at.live = at.live && lane() == 0 && piece == 0;
    return at;
  }

  // Merges `count` parts of ACROSS states each, at most MOST, sharing the work within each warp.
  template <int MOST, class State> static DEV State combine(const Words<State> *parts, u32 count) {
    constexpr int SPAN = MOST * ACROSS < IN_WARP ? MOST * ACROSS : IN_WARP;
    State state;
    for (u32 part = threadIdx.x % SPAN; part < count * ACROSS; part += SPAN) state.merge(parts[part].state());
    butterfly<ACROSS, SPAN>(state);
    return state;
  }

  // Gives every thread the result of the team's threads in this block. Each type of state has buffers of its own, so
  // that one barrier is enough; a reduction that is repeated takes turns between two.
  template <int BUFFERS = 1, class State> DEV void reduce(State &state) const {
    butterfly<ACROSS, IN_WARP>(state);
    if constexpr (WARPS > 1) {
      __shared__ Words<State> of_warps[BUFFERS][TEAMS][WARPS * ACROSS];
      Words<State> *parts = of_warps[round % BUFFERS][in_block()];
      if (threadIdx.x % 32 < ACROSS) parts[threadIdx.x % THREADS / 32 * ACROSS + across()] = Words<State>::of(state);
      __syncthreads();
      state = combine<WARPS>(parts, WARPS);
    }
  }

  template <class State, int N> DEV void publish(const Each<State, N> &state, const Partials &partials) const {
    Words<Each<State, N>>::of(state).store(partials.at<State>(piece, item * N), live() && lane() == 0);
  }

  // Gives every thread the result of a stage whose pieces an earlier kernel published.
  template <class State, int N> DEV void collect(Each<State, N> &state, Partials &partials) const {
#pragma unroll 4
    for (u32 from = lane(); from < (live() ? partials.pieces : 0); from += LANES)
      state.merge(Words<Each<State, N>>::load(partials.at<State>(from, item * N)));
    partials.next_stage<State>();
    reduce(state);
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

// An input held in shared memory. A thread reads back only what it put there, so no barrier is needed.
template <class T, int V, int BLOCK> struct Staged {
  static constexpr int STEPS = Pack<T, V>::STEPS, WORDS = Pack<T, V>::WORDS / STEPS;
  struct __align__(4 * WORDS) Cell {
    u32 word[WORDS];
  }
  *cells;

  DEV Staged(Shared &shared, u32 slots)
      : cells((Cell *)shared.take(slots * STEPS * BLOCK * sizeof(Cell)) + threadIdx.x) {}
  DEV Cell &cell(u32 slot, int step) const { return cells[(slot * STEPS + step) * BLOCK]; }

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
  DEV void copy(u32 slot, Lanes<V, RAGGED> at, const T *tensor, Index offset, bool on, Index length = 0) const {
    if (Pack<T, V>::BYTES < 4 || !on || !is_inside(at, offset, length))
      write(slot, load_vector(at, tensor, offset, on, length));
    else if (at.live)
      FOR(step, STEPS) copy_async<4 * WORDS>(&cell(slot, step), (const char *)(tensor + Signed(offset)) + 16 * step);
  }
};

// ---- Clusters

// The pieces of a row as one cluster, for a team of several warps that fills its block. Each block sends its result to
// all, and waits for all that is sent to it, so it may exit afterwards. Two mailboxes take turns: a peer can be one
// exchange ahead, never two, since the block's own reduction has a barrier between them.
template <class Team, int ACROSS, int STATE_BYTES> struct Cluster {
  static constexpr int MOST_BLOCKS = 16, PART_BYTES = (ACROSS * STATE_BYTES + 15) / 16 * 16;
  u64 *boxes;
  char *parts;
  u32 blocks, rank, round = 0;

  DEV Cluster(Shared &shared, const Team &team) : blocks(team.loop.pieces), rank(team.piece) {
    boxes = (u64 *)shared.take(16 + 2 * blocks * PART_BYTES);
    parts = (char *)(boxes + 2);
    if (threadIdx.x == 0)
      FOR(k, 2) mailbox_open(boxes + k);
    cluster_arrive();
  }

  // Call once, between starting the loads and the first exchange.
  DEV void meet() const { cluster_wait(); }

  template <class State> DEV void exchange(State &state) {
    static_assert(sizeof(State) <= STATE_BYTES && Team::WARPS > 1 && Team::TEAMS == 1, "");
    u64 *box = boxes + round % 2;
    Words<State> *all = (Words<State> *)(parts + round % 2 * blocks * PART_BYTES), own = Words<State>::of(state);
    if (threadIdx.x == 0) mailbox_expect(box, blocks * ACROSS * sizeof own);
#pragma unroll 1
    for (u32 peer = Team::lane(); peer < blocks; peer += Team::THREADS / ACROSS)
      for (int k = 0; k < own.COUNT; k += own.STEP)
        mailbox_send<Words<State>::STEP>(box, peer, all[rank * ACROSS + Team::across()].word + k, own.word + k);
    mailbox_wait(box, round++ / 2 % 2);
    state = Team::template combine<MOST_BLOCKS>(all, blocks);
  }
};
