// A block's threads as teams whose sides are powers of two, and how a team merges its states. Every sum has a fixed
// order.
//
// A team is LANES threads along the columns by ACROSS along the rows. Each of the latter has an item: a row or, if the
// packs are OUTER, a pack of rows with a state for each.

template <class S> struct Threads {
  static constexpr int ACROSS = S::ACROSS, THREADS = S::LANES * ACROSS, TEAMS = S::BLOCK / THREADS;
  static constexpr int WARPS = (THREADS + 31) / 32, IN_WARP = THREADS < 32 ? THREADS : 32, BLOCK_ITEMS = TEAMS * ACROSS;
  typedef Place<S::WIDTH, S::RAGGED> At;
  u32 turn = 0; // between two buffers, for what is repeated

  static DEV u32 in_block() { return TEAMS > 1 ? threadIdx.x / THREADS : 0; }
  static DEV u32 lane() { return threadIdx.x % THREADS / ACROSS; }
  static DEV u32 across() { return threadIdx.x % ACROSS; }
  static DEV u32 item_in_block() { return in_block() * ACROSS + across(); }
  static DEV u32 warp() { return threadIdx.x % THREADS / 32; }

  // Merges `count` parts, at most MOST, that lie `pitch` states apart. The threads of each warp share the work.
  template <int MOST, class State> static DEV State combine(const Words<State> *parts, u32 count, u32 pitch) {
    constexpr int SPAN = MOST * ACROSS < IN_WARP ? MOST * ACROSS : IN_WARP;
    State state;
    u32 part = threadIdx.x % SPAN / ACROSS;
    if (part < count) state = parts[part * pitch + across()].state();
    for (part += SPAN / ACROSS; part < count; part += SPAN / ACROSS)
      state.merge(parts[part * pitch + across()].state());
    butterfly<ACROSS, SPAN>(state);
    return state;
  }

  // Gives every thread the result of the team's threads in this block. Each type of state has buffers of its own, so
  // that one barrier is enough.
  template <class State> DEV void reduce(State &state) const {
    butterfly<ACROSS, IN_WARP>(state);
    if constexpr (WARPS > 1) {
      constexpr int BUFFERS = S::REPEATS ? 2 : 1;
      __shared__ Words<State> of_warps[BUFFERS][TEAMS][WARPS * ACROSS];
      Words<State> *parts = of_warps[turn % BUFFERS][in_block()];
      if (threadIdx.x % 32 < ACROSS) parts[warp() * ACROSS + across()] = Words<State>::of(state);
      __syncthreads();
      state = combine<WARPS>(parts, WARPS, ACROSS);
    }
  }

  // The same over the blocks of a cluster.
  template <class State> DEV void reduce(State &state, Cluster &cluster) const {
    reduce(state);
    if constexpr (WARPS == 1) __syncthreads();
    cluster.send(state, item_in_block(), BLOCK_ITEMS, lane(), S::LANES);
    const Words<State> *all = cluster.receive<State>(BLOCK_ITEMS);
    state = combine<Cluster::MOST_BLOCKS>(all + in_block() * ACROSS, cluster.blocks, BLOCK_ITEMS);
  }
};

// Leaves a piece's results for the next kernel. `at` is the team's whole.
template <class Team, class State, int N>
DEV void publish(const Team &team, typename Team::At at, Each<State, N> state) {
  team.reduce(state);
  FOR(j, N) {
    State *to = team.loop.template partial<State>(team.piece, team.partial_row() + j);
    Words<State>::of(state[j]).store(to, (N > 1 ? at.owns(j) : at.live) && team.lane() == 0);
  }
}

// Gives every thread the result of the first so many pieces that an earlier kernel published.
template <class Team, class State, int N>
DEV void collect(const Team &team, typename Team::At at, Each<State, N> &state, u32 pieces) {
#pragma unroll 4
  for (u32 piece = team.lane(); piece < (at.live ? pieces : 0); piece += Team::THREADS / Team::ACROSS)
    FOR(j, N)
      if (N == 1 || at.owns(j))
        state[j].merge(Words<State>::load(team.loop.template partial<State>(piece, team.partial_row() + j)));
  team.reduce(state);
}
