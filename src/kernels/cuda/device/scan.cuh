// Running sums, one round at a time. `carried` has the total of the rounds before. Nothing is ever subtracted, so an
// infinity does not turn what is before it into NaN.

template <class State> DEV State from_thread(const State &state, int thread) {
  Words<State> words = Words<State>::of(state);
  FOR(k, words.COUNT) words.word[k] = shuffle_from(words.word[k], thread & 31);
  return words.state();
}

// From each lane's `own` sums: those of the lanes before it, and of all. `turn` alternates from one call to the next.
template <class Team, class State> DEV void sum_lanes(u32 turn, State own, State &before, State &total) {
  constexpr int ACROSS = Team::ACROSS, IN_WARP = Team::IN_WARP;
  const int self = threadIdx.x % 32, in_team = threadIdx.x % IN_WARP;
  if constexpr (IN_WARP > ACROSS) {
#pragma unroll
    for (int step = ACROSS; step < IN_WARP; step *= 2) {
      State earlier = from_thread(own, self - step);
      if (in_team >= step) own.merge(earlier);
    }
    State earlier = from_thread(own, self - ACROSS);
    if (in_team >= ACROSS) before = earlier;
    own = from_thread(own, self | (IN_WARP - ACROSS));
  }
  if constexpr (Team::WARPS > 1) {
    __shared__ Words<State> of_warps[2][Team::TEAMS][Team::WARPS * ACROSS];
    Words<State> *parts = of_warps[turn % 2][Team::in_block()];
    if (self < ACROSS) parts[Team::warp() * ACROSS + self] = Words<State>::of(own);
    __syncthreads();
    FOR(warp, Team::WARPS) {
      if (warp == Team::warp()) before.merge(total);
      total.merge(parts[warp * ACROSS + Team::across()].state());
    }
  } else {
    total = own;
  }
}

// A thread's slots are neighbours, and each element of its pack is a row of its own.
template <class Team, class T, int SLOTS, int V>
DEV void scan_blocked(const Team &team, Index round, T (&values)[SLOTS][V], Each<Sum<T>, V> &carried) {
  Each<Sum<T>, V> own, before, total;
  FOR(j, V) {
    FOR(slot, SLOTS - 1) values[slot + 1][j] = plus(values[slot][j], values[slot + 1][j]);
    own[j].add(values[SLOTS - 1][j]);
  }
  sum_lanes<Team>(round + team.turn, own, before, total);
  before.merge(carried);
  FOR(slot, SLOTS)
    FOR(j, V) values[slot][j] = plus(before[j].result(), values[slot][j]);
  carried.merge(total);
}

// A pack is a stretch of one row, and the team's packs in one slot are neighbours.
template <class Team, class T, int SLOTS, int V>
DEV void scan_striped(const Team &team, Index round, T (&values)[SLOTS][V], Each<Sum<T>, 1> &carried) {
  Each<Sum<T>, SLOTS> own, before, total;
  FOR(slot, SLOTS) {
    FOR(j, V - 1) values[slot][j + 1] = plus(values[slot][j], values[slot][j + 1]);
    own[slot].add(values[slot][V - 1]);
  }
  sum_lanes<Team>(round + team.turn, own, before, total);
  FOR(slot, SLOTS) {
    before[slot].merge(carried[0]);
    FOR(j, V) values[slot][j] = plus(before[slot].result(), values[slot][j]);
    carried[0].merge(total[slot]);
  }
}
