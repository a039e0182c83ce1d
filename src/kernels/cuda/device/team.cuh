// The team schedule: each block takes a stretch of the flat rows, and a piece of their flat columns.

template <class S> struct Team : Threads<S> {
  using typename Threads<S>::At;
  using Threads<S>::lane;
  Loop loop;
  u32 tile, piece;
  Index item;
  Cut<S::WIDTH, S::RAGGED> cut;

  DEV Team(const Loop &loop)
      : Team(loop, Index(blockIdx.x / loop.pieces) * Team::BLOCK_ITEMS + Team::item_in_block()) {}
  DEV Team(const Loop &loop, Index item)
      : loop(loop), tile(blockIdx.x / loop.pieces), piece(blockIdx.x % loop.pieces), item(item),
        cut(S::OUTER ? loop.rows : loop.columns, loop.head_per_row * u32(item) + loop.head) {}

  DEV bool live() const { return item < (S::OUTER ? cut.packs : loop.rows); }
  DEV Index rounds() const { return loop.rounds; }
  DEV Index partial_row() const { return S::OUTER ? cut.start(item) : item; }
  DEV Walk<S> walk() const {
    return {loop, piece, lane(), S::LANES, !live() ? 0 : S::OUTER ? loop.columns : cut.packs};
  }

  DEV At place(Index round, u32 slot, bool is_filled = false) const {
    Index pack = walk().pack(round, slot);
    bool inside = is_filled || pack < walk().end;
    if constexpr (S::OUTER)
      return {cut.start(item), pack, inside, cut.mask(item)};
    else
      return {item, cut.start(pack), inside, cut.mask(pack)};
  }

  DEV At whole() const { return {partial_row(), 0, live(), S::OUTER ? cut.mask(item) : 0}; }
  DEV At leader() const {
    At at = whole();
    at.live = at.live && lane() == 0 && piece == 0;
    return at;
  }
};
