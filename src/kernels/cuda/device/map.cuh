// The map schedule: a thread takes SLOTS packs of the one long row, a block apart.

template <class S> struct Map {
  typedef Place<S::WIDTH, S::RAGGED> At;
  Cut<S::WIDTH, S::RAGGED> cut;

  DEV Map(const Loop &loop) : cut(loop.columns, loop.head) {}
  DEV At whole() const { return {0, 0, true, 0}; }

  // After a kernel that read or wrote the same, it starts at the end, which the cache still has.
  DEV At place(Index, u32 slot) const {
    Index block = S::LAST_USE ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
    Index pack = (block * S::SLOTS + slot) * S::BLOCK + threadIdx.x;
    return {0, cut.start(pack), pack < cut.packs, cut.mask(pack)};
  }
};
