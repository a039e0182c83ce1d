// The map schedule, for groups without a reduction.

// A thread takes SLOTS packs of the one long row, BLOCK packs apart.
template <int V, bool RAGGED, int SLOTS, int BLOCK> struct Map {
  Cut<V, RAGGED> cut;

  DEV Map(Index columns, u32 head) : cut(columns, head) {}
  DEV Lanes<V, RAGGED> whole() const { return {0, 0, true, 0}; }
  DEV Lanes<V, RAGGED> lanes(int slot) const {
    Index pack = (Index(blockIdx.x) * SLOTS + slot) * BLOCK + threadIdx.x;
    return {0, cut.start(pack), pack < cut.packs, cut.mask(pack)};
  }
};

// Turned: a thread takes one pack in each of SLOTS neighbouring rows. An operand that is contiguous down the columns
// also arrives as packs, and turning the square is only a choice of registers. A block is ACROSS threads wide.
template <int V, int SLOTS, int ACROSS, int BLOCK> struct Squares {
  Index rows, row, column;
  bool inside;

  DEV Squares(Index rows, Index columns) : rows(rows) {
    u32 tiles = (columns / V + ACROSS - 1) / ACROSS;
    row = (Index(blockIdx.x / tiles) * (BLOCK / ACROSS) + threadIdx.x / ACROSS) * SLOTS;
    column = (Index(blockIdx.x % tiles) * ACROSS + threadIdx.x % ACROSS) * V;
    inside = column < columns;
  }
  DEV Lanes<V, false> lanes(int slot) const { return {row + slot, column, inside && row + slot < rows, 0}; }
  DEV Lanes<V, false> downwards(int slot) const { return {row, column + slot, inside && row < rows, 0}; }
};

// One row of a square that was loaded downwards.
template <class T, int V> struct Turned {
  const Pack<T, V> (&square)[V];
  int row;

  DEV Wide<T> operator[](int j) const { return square[j][row]; }
};
