// The fold schedule. A tile's rows are a span of memory that may take in reduced axes too, inside and outside the kept
// ones: it is [outer][kept][inner], in `across` packs. Each of `lanes` such spans takes columns of its own. So every
// element of a thread's pack stays with one result, and the block sorts out which is which only when it merges them.

template <class S> struct Fold {
  static constexpr int V = S::WIDTH;
  typedef Place<V, S::RAGGED> At;
  Loop loop;
  u32 piece, lane, row;
  Index tile;
  char *parts, *results;

  // The blocks of a cluster share a tile. Other neighbours take neighbouring tiles.
  DEV Fold(const Loop &loop, Shared &shared) : loop(loop), lane(threadIdx.x / loop.across) {
    u32 block = S::LAST_USE ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    piece = S::CLUSTER ? block % loop.pieces : block / u32(loop.tiles);
    tile = S::CLUSTER ? block / loop.pieces : block % u32(loop.tiles);
    row = (threadIdx.x - lane * loop.across.value) * V;
    parts = shared.take(S::BLOCK * V * S::STATE_BYTES);
    results = shared.take(loop.kept.value * S::STATE_BYTES);
  }

  DEV bool live() const { return lane < loop.lanes.value; }
  DEV Index rounds() const { return loop.rounds; }
  DEV Walk<S> walk() const { return {loop, piece, lane, loop.lanes.value, live() ? loop.columns : 0}; }

  DEV At place(Index round, u32 slot, bool is_filled = false) const {
    Index column = walk().pack(round, slot);
    return {row, column, is_filled || column < walk().end, At::ALL, tile};
  }
  DEV At whole() const { return {row, 0, live(), At::ALL, tile}; }

  DEV u32 result_of(int j) const {
    u32 outer = (row + j) / loop.inner;
    return outer - outer / loop.kept * loop.kept.value;
  }

  // The first element for each result.
  DEV Place<V, true> leader() const {
    u32 firsts = 0;
    FOR(j, V) firsts |= u32(result_of(j) * loop.inner.value == row + j) << j;
    return {row, 0, lane == 0 && piece == 0 && firsts, firsts, tile};
  }

  // A power of two of neighbouring threads, at most a warp, shares the work on each result.
  DEV u32 sharer() const { return threadIdx.x & (loop.sharers - 1); }

  // Calls finish(result, state) in each sharer, with the merged part(result, 0) to part(result, count - 1).
  template <class State, class Part, class Finish> DEV void each_result(u32 count, Part part, Finish finish) const {
    const u32 at_once = S::BLOCK / loop.sharers, own = threadIdx.x / loop.sharers;
#pragma unroll 1
    for (u32 first = 0; first < loop.kept.value; first += at_once) {
      const u32 result = first + own;
      State state;
#pragma unroll 2
      for (u32 i = sharer(); i < (result < loop.kept.value ? count : 0); i += loop.sharers)
        state.merge(part(result, i));
#pragma unroll 1
      for (u32 step = 1; step < loop.sharers; step *= 2) state.merge(from_partner(state, step));
      if (result < loop.kept.value) finish(result, state);
    }
  }

  template <class State, class Finish> DEV void merge_block(const Each<State, V> &states, Finish finish) const {
    ((Words<Each<State, V>> *)parts)[threadIdx.x] = Words<Each<State, V>>::of(states);
    __syncthreads();
    const auto part = [&](u32 result, u32 i) {
      u32 outer = i / loop.inner, inner = i - outer * loop.inner.value;
      return ((const State *)parts)[(outer * loop.kept.value + result) * loop.inner.value + inner];
    };
    each_result<State>(loop.lanes.value * loop.across.value * V / loop.kept, part, finish);
  }

  template <class State> DEV void keep(u32 result, const State &state) const {
    if (sharer() == 0) ((State *)results)[result] = state;
  }

  template <class State> DEV void hand_out(Each<State, V> &states) const {
    __syncthreads();
    FOR(j, V) states[j] = ((const State *)results)[result_of(j)];
  }

  // Gives each element the result that it belongs to, over this block or over its cluster.
  template <class State> DEV void reduce(Each<State, V> &states) const {
    merge_block(states, [&](u32 result, const State &state) { keep(result, state); });
    hand_out(states);
  }

  template <class State> DEV void reduce(Each<State, V> &states, Cluster &cluster) const {
    const u32 kept = loop.kept.value;
    merge_block(states,
                [&](u32 result, const State &state) { cluster.send(state, result, kept, sharer(), loop.sharers); });
    const Words<State> *all = cluster.receive<State>(kept);
    each_result<State>(
        cluster.blocks, [&](u32 result, u32 block) { return all[block * kept + result].state(); },
        [&](u32 result, const State &state) { keep(result, state); });
    hand_out(states);
  }
};

template <class S, class State>
DEV void publish(const Fold<S> &team, typename Fold<S>::At, Each<State, S::WIDTH> states) {
  team.merge_block(states, [&](u32 result, const State &state) {
    State *to = team.loop.template partial<State>(team.piece, team.tile * team.loop.kept.value + result);
    Words<State>::of(state).store(to, team.sharer() == 0);
  });
}
