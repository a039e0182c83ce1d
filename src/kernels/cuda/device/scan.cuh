// The scan schedule: a team walks its row, slot by slot, and carries the total. Few long rows are cut into
// pieces, whose totals an earlier kernel finds. `carried` is that sum's state.

template <class T> DEV T shuffled(T value, int lane) {
  Words<T> words = Words<T>::of(value);
  FOR(k, words.COUNT) words.word[k] = shuffle_from(words.word[k], lane);
  return words.state();
}

// Packs down the columns: one thread walks V rows.
template <class Team, class T, int V, class Totals> DEV void scan_down(const Team &, T (&values)[V], Totals &carried) {
  FOR(j, V) {
    carried[j].r0.add(values[j]);
    values[j] = carried[j].r0.result();
  }
}

// Packs along the row. Nothing is ever subtracted, so an infinity does not turn what is before it into NaN.
template <class Team, class T, int V, class Totals> DEV void scan_along(Team &team, T (&values)[V], Totals &carried) {
  constexpr int IN_WARP = Team::IN_WARP;
  const int self = threadIdx.x % 32, lane = threadIdx.x % IN_WARP;
  FOR(j, V - 1) values[j + 1] = plus(values[j], values[j + 1]);

  T through = values[V - 1];
#pragma unroll
  for (int step = 1; step < IN_WARP; step *= 2) {
    T earlier = shuffled(through, (self - step) & 31);
    if (lane >= step) through = plus(earlier, through);
  }
  T before = shuffled(through, (self - 1) & 31), total = shuffled(through, self | (IN_WARP - 1));
  if (lane == 0) before = 0;

  if constexpr (Team::WARPS > 1) {
    __shared__ T of_warps[2][Team::TEAMS][Team::WARPS];
    T *totals = of_warps[team.round++ % 2][team.in_block()];
    if (lane == 0) totals[team.lane() / 32] = total;
    __syncthreads();
    total = 0;
    FOR(warp, Team::WARPS) {
      if (warp == team.lane() / 32) before = plus(total, before);
      total = plus(total, totals[warp]);
    }
  }
  FOR(j, V) values[j] = plus(carried[0].r0.result(), plus(before, values[j]));
  carried[0].r0.add(total);
}
