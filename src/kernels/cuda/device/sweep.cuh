// The sweep schedule: a team that takes row after row, for a group that closes with reductions over its rows.
//
// A thread keeps the same columns throughout, so their states stay in its registers, and it loads the next row before
// it works on this one. Each block ends by publishing one piece of partial results. The result depends on the grid,
// never on timing.

// Whether the block has a row left. A team that has none still joins the barriers.
template <class Team> DEV bool goes_on(const Team &team) { return team.item - team.in_block() < team.loop.rows; }

template <class Team> DEV Team next_row(Team team) {
  team.item += gridDim.x / team.loop.pieces * Team::TEAMS;
  team.round++;
  return team;
}

// Merges one slot's states over the block's teams, and publishes them.
template <class Team, class State, int V>
DEV void close_columns(const Team &team, int slot, Each<State, V> state, const Partials &partials) {
  if constexpr (Team::TEAMS > 1) {
    __shared__ Words<Each<State, V>> parts[Team::TEAMS / 2 * Team::THREADS];
#pragma unroll 1
    for (u32 half = Team::TEAMS / 2 * Team::THREADS; half >= Team::THREADS; half /= 2) {
      __syncthreads();
      if (threadIdx.x >= half && threadIdx.x < 2 * half) parts[threadIdx.x - half] = Words<Each<State, V>>::of(state);
      __syncthreads();
      if (threadIdx.x < half) state.merge(parts[threadIdx.x].state());
    }
  }
  Team first = team;
  first.item = 0;
  auto at = first.lanes(slot);
  Words<Each<State, V>>::of(state).store(partials.at<State>(blockIdx.x / team.loop.pieces, at.column),
                                         at.live && team.in_block() == 0);
}
