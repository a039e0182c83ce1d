// The blocks that share some rows, each with a piece of their columns, and how they exchange their states.

// A block that has whole rows.
struct Alone {};

// The pieces of some rows as one cluster. Each block sends its results to all, and waits for all that is sent to it, so
// it may exit afterwards. Two mailboxes take turns: with a barrier of the block between two exchanges, a peer can be
// one exchange ahead, never two.
struct Cluster {
  static constexpr int MOST_BLOCKS = 16, BATCH = 4;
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

  // Gives a function of (item, block), for the states that were sent.
  template <class State> DEV auto receive(u32 items) {
    const Words<State> *all = inbox<State>();
    if (threadIdx.x == 0) mailbox_expect(boxes + turn % 2, blocks * items * sizeof *all);
    mailbox_wait(boxes + turn % 2, turn / 2 % 2);
    turn++;
    return [=](u32 item, u32 block) { return all[block * items + item].state(); };
  }
};

// A cluster with one exchange, whose results only the first block needs. The others receive nothing. Threads send
// neighbouring words at each step: with 12 bytes from each thread to each peer, the exchange took longer than a
// product.
struct FirstOfCluster : Cluster {
  DEV FirstOfCluster(Shared &shared, u32 pieces, u32 rank, u32 bytes) : Cluster(shared, pieces, rank, bytes) {
    if (rank) blocks = 0;
  }

  template <class State> static DEV u32 *place(char *parts, u32 item, u32 items, u32 block, int word) {
    return (u32 *)parts + (block * Words<State>::COUNT + word) * items + item * Words<State>::STEP;
  }

  template <class State> DEV void send(const State &state, u32 item, u32 items, u32 sharer, u32) const {
    if (sharer) return;
    Words<State> own = Words<State>::of(state);
#pragma unroll
    for (int k = 0; k < own.COUNT; k += own.STEP)
      mailbox_send<Words<State>::STEP>(boxes, 0, place<State>(parts, item, items, rank, k), own.word + k);
  }

  template <class State> DEV auto receive(u32 items) const {
    if (!rank) {
      if (threadIdx.x == 0) mailbox_expect(boxes, blocks * items * sizeof(Words<State>));
      mailbox_wait(boxes, 0);
    }
    char *const all = parts;
    return [=](u32 item, u32 block) {
      Words<State> sent;
      FOR(k, Words<State>::COUNT)
        sent.word[k] = place<State>(all, item, items, block, k - k % Words<State>::STEP)[k % Words<State>::STEP];
      return sent.state();
    };
  }
};

// Any number of pieces, in a cooperative launch. They meet in scratch memory, which has two turns too.
// Every block reads all of it, so the parts of one item are neighbours, as the threads are that read them.
struct Grid {
  static constexpr int MOST_BLOCKS = 1024, BATCH = 8;
  char *parts;
  u32 blocks, rank, part_bytes, turn = 0;

  DEV Grid(const Loop &loop, u32 tile, u32 rank, u32 bytes)
      : blocks(loop.pieces), rank(rank), part_bytes((bytes + 15) / 16 * 16) {
    parts = loop.partials + tile * 2 * blocks * part_bytes;
  }

  template <class State> DEV Words<State> *inbox() const {
    return (Words<State> *)(parts + turn % 2 * blocks * part_bytes);
  }

  template <class State> DEV void send(const State &state, u32 item, u32, u32 sharer, u32) const {
    Words<State>::of(state).store(inbox<State>() + item * blocks + rank, sharer == 0);
  }

  template <class State> DEV auto receive(u32) {
    const Words<State> *all = inbox<State>();
    const u32 count = blocks;
    grid_barrier();
    turn++;
    return [=](u32 item, u32 block) {
      return Words<State>::template load</* COHERENT */ true>(all + item * count + block);
    };
  }
};

// A block's results, where each has parts in shared memory. A power of two of neighbouring threads, at most a warp,
// shares the work on each.
template <int BLOCK> struct Results {
  u32 count, sharers;

  DEV u32 sharer() const { return threadIdx.x & (sharers - 1); }

  // Calls finish(result, state) in each sharer, with the merged part(result, 0) to part(result, parts - 1).
  template <class State, int BATCH = 4, class Part, class Finish>
  DEV void merge(u32 parts, Part part, Finish finish) const {
    const u32 at_once = BLOCK / sharers, own = threadIdx.x / sharers;
#pragma unroll 1
    for (u32 first = 0; first < count; first += at_once) {
      const u32 result = first + own;
      State state;
      merge_parts<BATCH>(state, sharer(), sharers, result < count ? parts : 0, [&](u32 i) { return part(result, i); });
#pragma unroll
      for (u32 step = 1; step < 32; step *= 2)
        if (step < sharers) state.merge(from_partner(state, step));
      if (result < count) finish(result, state);
    }
  }

  // Merges them over the block and its peers, and leaves them in `to` for all threads.
  template <class State, class Part, class Peers> DEV void gather(u32 parts, Part part, Peers &peers, State *to) const {
    const auto keep = [&](u32 result, const State &state) {
      if (sharer() == 0) to[result] = state;
    };
    if constexpr (SAME<Peers, Alone>) {
      merge<State>(parts, part, keep);
    } else {
      merge<State>(parts, part,
                   [&](u32 result, const State &state) { peers.send(state, result, count, sharer(), sharers); });
      merge<State, Peers::BATCH>(peers.blocks, peers.template receive<State>(count), keep);
    }
    __syncthreads();
  }
};
