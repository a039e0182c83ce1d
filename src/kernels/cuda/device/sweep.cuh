// The sweep schedule: a team that takes row after row, for a group that closes with reductions over its rows.
//
// A thread keeps the same columns throughout, so their states stay in its registers, and it loads the next row before
// it works on this one. Each block ends by publishing one piece of partial results. The result depends on the grid,
// never on timing.

// From one team's row to that of the next team in its block. Peeled rows are a multiple of the width apart, as the
// count of tiles is one, so that all the rows of a block are peeled alike.
template <class S> DEV Index team_step(const Loop &loop) { return S::RAGGED && !S::OUTER ? loop.tiles : 1; }

template <class S> DEV Team<S> first_row(const Loop &loop) {
  if constexpr (S::RAGGED && !S::OUTER)
    return {loop, blockIdx.x / loop.pieces + Team<S>::in_block() * loop.tiles};
  else
    return loop;
}

// Whether the block has a row left. A team that has none still joins the barriers.
template <class S> DEV bool goes_on(const Team<S> &team) {
  return team.item - team.item_in_block() * team_step<S>(team.loop) < (S::OUTER ? team.cut.packs : team.loop.rows);
}

template <class S> DEV Team<S> next_row(Team<S> team) {
  team.item += team.loop.tiles * Team<S>::BLOCK_ITEMS;
  team.turn++;
  return team;
}

// Merges one slot's states over the block's rows, and publishes them.
template <class S, class State, int N> DEV void close_columns(Team<S> team, int slot, Each<State, N> state) {
  constexpr int THREADS = Team<S>::THREADS, TEAMS = Team<S>::TEAMS;
  butterfly<1, S::ACROSS>(state);
  if constexpr (TEAMS > 1) {
    __shared__ Words<Each<State, N>> parts[TEAMS / 2 * THREADS];
#pragma unroll 1
    for (u32 half = TEAMS / 2 * THREADS; half >= THREADS; half /= 2) {
      __syncthreads();
      if (threadIdx.x >= half && threadIdx.x < 2 * half) parts[threadIdx.x - half] = Words<Each<State, N>>::of(state);
      __syncthreads();
      if (threadIdx.x < half) state.merge(parts[threadIdx.x].state());
    }
  }
  team.item = 0;
  const auto at = team.place(0, slot);
  const bool publishes = at.live && team.item_in_block() == 0;
  State *to = team.loop.template partial<State>(blockIdx.x / team.loop.pieces, at.column);
  if constexpr (S::RAGGED && !S::OUTER)
    FOR(j, N) Words<State>::of(state[j]).store(to + j, publishes && at.owns(j));
  else
    Words<Each<State, N>>::of(state).store(to, publishes);
}
