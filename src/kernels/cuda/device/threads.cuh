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

  // Gives every thread the result of its team, over this block and its peers. Each type of state has buffers of its
  // own.
  template <class State, int N, class Peers> DEV void reduce(Each<State, N> &states, Peers &peers) const {
    if constexpr (WARPS == 1 && SAME<Peers, Alone>)
      butterfly<ACROSS, IN_WARP>(states);
    else if constexpr (N == 1)
      reduce_in_each_warp(states[0], peers);
    else
      reduce_once(states, peers);
  }

  // ---- For one state, it is quickest that all warps do the same work, with one barrier.

  // Merges part(0) to part(count - 1), which are at most MOST.
  template <int MOST, class State, class Part> static DEV State combine(u32 count, Part part) {
    constexpr int SPAN = MOST * ACROSS < IN_WARP ? MOST * ACROSS : IN_WARP, SHARERS = SPAN / ACROSS;
    State state;
    const u32 first = threadIdx.x % SPAN / ACROSS;
    if (first < count) state = part(first);
    if constexpr (MOST > SHARERS)
      merge_parts<MOST / SHARERS - 1 < 8 ? MOST / SHARERS - 1 : 8>(state, first + SHARERS, SHARERS, count, part);
    butterfly<ACROSS, SPAN>(state);
    return state;
  }

  template <class State, class Peers> DEV void reduce_in_each_warp(State &state, Peers &peers) const {
    butterfly<ACROSS, IN_WARP>(state);
    if constexpr (WARPS > 1) {
      constexpr int BUFFERS = S::REPEATS ? 2 : 1;
      __shared__ Words<State> of_warps[BUFFERS][TEAMS][WARPS][ACROSS];
      auto &parts = of_warps[turn % BUFFERS][in_block()];
      if (threadIdx.x % 32 < ACROSS) parts[warp()][across()] = Words<State>::of(state);
      __syncthreads();
      state = combine<WARPS, State>(WARPS, [&](u32 warp) { return parts[warp][across()].state(); });
    }
    if constexpr (!SAME<Peers, Alone>) {
      if constexpr (WARPS == 1) __syncthreads();
      peers.send(state, item_in_block(), BLOCK_ITEMS, lane(), S::LANES);
      const auto sent = peers.template receive<State>(BLOCK_ITEMS);
      state = combine<Peers::MOST_BLOCKS, State>(peers.blocks, [&](u32 block) { return sent(item_in_block(), block); });
    }
  }

  // ---- For several, each is merged once.

  // Merges over a warp's lanes from the bit FROM up, and stores the results. At each step a thread gives half of its
  // states to a partner, and takes the partner's other half.
  template <int FROM, class State, int N> static DEV void scatter(Each<State, N> states, Words<State> *to) {
    if constexpr (N > 1 && FROM < IN_WARP) {
      const bool is_upper = threadIdx.x & FROM;
      Each<State, N / 2> kept, given;
      FOR(j, N / 2) {
        kept[j] = either(is_upper, states[j + N / 2], states[j]);
        given[j] = either(is_upper, states[j], states[j + N / 2]);
      }
      kept.merge(from_partner(given, FROM));
      scatter<2 * FROM>(kept, to + is_upper * (N / 2));
    } else {
      butterfly<FROM, IN_WARP>(states);
      if (threadIdx.x % IN_WARP < FROM) *(Words<Each<State, N>> *)to = Words<Each<State, N>>::of(states);
    }
  }

  template <class State, int N, class Peers> DEV void reduce_once(Each<State, N> &states, Peers &peers) const {
    constexpr u32 ROWS = BLOCK_ITEMS * N, MOST_SHARERS = SAME<Peers, Alone> ? (WARPS + 3) / 4 : 32;
    constexpr u32 SHARERS = ROWS >= S::BLOCK ? 1 : S::BLOCK / ROWS < MOST_SHARERS ? S::BLOCK / ROWS : MOST_SHARERS;
    __shared__ Words<Each<State, N>> of_warps[WARPS][BLOCK_ITEMS], results[BLOCK_ITEMS];
    scatter<ACROSS>(states, (Words<State> *)&of_warps[warp()][item_in_block()]);
    __syncthreads();
    const auto part = [&](u32 row, u32 warp) { return ((const Words<State> *)of_warps[warp])[row].state(); };
    Results<S::BLOCK>{ROWS, SHARERS}.gather(WARPS, part, peers, (State *)results);
    states = results[item_in_block()].state();
  }
};

// Leaves a piece's results for the next kernel. `at` is the team's whole.
template <class Team, class State, int N>
DEV void publish(const Team &team, typename Team::At at, Each<State, N> state) {
  Alone alone;
  team.reduce(state, alone);
  FOR(j, N) {
    State *to = team.loop.template partial<State>(team.piece, team.partial_row() + j);
    Words<State>::of(state[j]).store(to, (N > 1 ? at.owns(j) : at.live) && team.lane() == 0);
  }
}

// Gives every thread the result of the first so many pieces that an earlier kernel published.
template <class Team, class State, int N>
DEV void collect(const Team &team, typename Team::At at, Each<State, N> &state, u32 pieces) {
  constexpr int BATCH = sizeof(state) <= 16 ? 8 : 2;
  merge_parts<BATCH>(state, team.lane(), Team::THREADS / Team::ACROSS, at.live ? pieces : 0, [&](u32 piece) {
    Each<State, N> part;
    FOR(j, N)
      if (N == 1 || at.owns(j))
        part[j] = Words<State>::load(team.loop.template partial<State>(piece, team.partial_row() + j));
    return part;
  });
  Alone alone;
  team.reduce(state, alone);
}
