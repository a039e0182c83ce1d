// Short rows of an odd length, which would be mostly edges if they were peeled. The rows of a block lie side by side in
// a dense tensor, so they move between it and shared memory as one span of vectors. A team then works down its rows.

template <class T> struct Tile {
  static constexpr u32 V = 16 / sizeof(T);
  T *global, *shared; // of the span's first element, equally aligned
  u32 count, head, columns;

  // `first` is the element in the block's first row and column.
  template <class Team> DEV Tile(Shared &memory, const Team &team, const T *first)
      : global((T *)first), columns(team.loop.columns) {
    count = u32(smaller(Index(Team::BLOCK_ITEMS), team.loop.rows - team.corner().row)) * columns;
    head = u64(first) % 16 / sizeof(T);
    shared = (T *)memory.take((Team::BLOCK_ITEMS * columns + V) * sizeof(T)) + head;
  }

  template <class Team> DEV T &element(const Team &team, Lanes<1, false> at) const {
    return shared[team.item_in_block() * columns + u32(at.column)];
  }

  template <class Team> DEV Pack<T, 1> read(const Team &team, Lanes<1, false> at) const {
    return bits_of(element(team, at));
  }
  template <class Team> DEV void write(const Team &team, Lanes<1, false> at, const Wide<T> *value) const {
    element(team, at) = element_of(pack<T, 1>(value));
  }

  // The elements before the first whole vector, and the end of the last.
  DEV u32 before() const { return smaller((V - head) % V, count); }
  DEV u32 vectors_end() const { return count - (count - before()) % V; }

  // The element outside the vectors that this thread moves, or `count` or more.
  DEV u32 odd_element() const { return threadIdx.x < before() ? threadIdx.x : vectors_end() + threadIdx.x - before(); }

  DEV void fill() const {
    for (u32 at = before() + threadIdx.x * V; at < vectors_end(); at += blockDim.x * V)
      copy_async<16>(shared + at, global + at);
    if (u32 at = odd_element(); at < count) shared[at] = element_of(load_one(global, at, true));
  }

  DEV void flush() const {
    for (u32 at = before() + threadIdx.x * V; at < vectors_end(); at += blockDim.x * V) {
      Words<Pack<T, V>> vector = *(const Words<Pack<T, V>> *)(shared + at);
      vector.store(global + at, true);
    }
    if (u32 at = odd_element(); at < count) store_aligned(global + at, bits_of(shared[at]), true);
  }
};
