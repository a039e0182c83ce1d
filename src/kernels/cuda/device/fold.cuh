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

  DEV Results<S::BLOCK> block_results() const { return {loop.kept.value, loop.sharers}; }
  DEV u32 parts_of_result() const { return loop.lanes.value * loop.across.value * V / loop.kept; }

  // Puts all threads' states in shared memory, and gives a function of (result, part) for them.
  template <class State> DEV auto share(const Each<State, V> &states) const {
    ((Words<Each<State, V>> *)parts)[threadIdx.x] = Words<Each<State, V>>::of(states);
    __syncthreads();
    return [this](u32 result, u32 part) {
      u32 outer = part / loop.inner, inner = part - outer * loop.inner.value;
      return ((const Words<State> *)parts)[(outer * loop.kept.value + result) * loop.inner.value + inner].state();
    };
  }

  // Gives each element the result that it belongs to, over this block and its peers.
  template <class State, class Peers> DEV void reduce(Each<State, V> &states, Peers &peers) const {
    block_results().gather(parts_of_result(), share(states), peers, (State *)results);
    FOR(j, V) states[j] = ((const State *)results)[result_of(j)];
  }
};

template <class S, class State>
DEV void publish(const Fold<S> &team, typename Fold<S>::At, Each<State, S::WIDTH> states) {
  const auto results = team.block_results();
  results.template merge<State>(team.parts_of_result(), team.share(states), [&](u32 result, const State &state) {
    State *to = team.loop.template partial<State>(team.piece, team.tile * results.count + result);
    Words<State>::of(state).store(to, results.sharer() == 0);
  });
}
