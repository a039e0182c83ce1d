// A stable sort of rows. A row is cut into runs of `run` elements, of which the first `kept` entries are stored, side
// by side. An entry is a key and then a position, of 8 bytes each.

// As unsigned numbers, keys are in the order of the elements. A negative integer gains `wrap`.
DEV u64 key_of(u64 bits, Type type, i64 wrap) {
  u64 sign = 1ull << (8 * type.bytes - 1), size = bits & (sign - 1);
  if (type.kind == UNSIGNED) return bits;
  if (type.kind == SIGNED) return bits & sign ? size - sign + wrap : size;
  u64 infinity = type.bytes == 8 ? 0x7ffull << 52 : type.bytes == 4 ? 0x7f800000 : type.kind == REAL ? 0x7c00 : 0x7f80;
  return size > infinity ? ~0ull : (1ull << 63) + (bits & sign ? 0 - size : size);
}

DEV u64 key_at(const char *entries, i64 index) { return load_bits(entries, 2 * index, 8); }
DEV i64 position_at(const char *entries, i64 index) { return load_bits(entries, 2 * index + 1, 8); }

// The last pass of an argsort has `positions`, and writes only those.
DEV void store_entry(char *entries, char *positions, i64 index, u64 key, i64 position) {
  if (!positions) store_bits(entries, 2 * index, 8, key);
  store_bits(positions ? positions : entries, positions ? index : 2 * index + 1, 8, position);
}

// A bitonic network in shared memory, on as many runs as fill a tile. `run` is a power of two.
extern "C" __global__ void __launch_bounds__(512)
    df_sort_tiles(const char *x, char *entries, char *positions, i64 rows, i64 length, i64 kept, i64 run, Type type,
                  i64 wrap, u64 flip) {
  const u32 tile = 2 * blockDim.x, span = u32(run);
  u64 *keys = (u64 *)dynamic_shared();
  u16 *slots = (u16 *)(keys + tile);
  const i64 runs = (length + run - 1) / run, room = least(run, kept);
  for (i64 first = i64(blockIdx.x) * (tile / span); first < rows * runs; first += i64(gridDim.x) * (tile / span)) {
    for (u32 i = threadIdx.x; i < tile; i += blockDim.x) {
      i64 which = first + i / span, row = which / runs, position = which % runs * run + i % span;
      bool is_real = row < rows && position < length;
      keys[i] = is_real ? key_of(load_bits(x, row * length + position, type.bytes), type, wrap) ^ flip : ~0ull;
      slots[i] = i % span;
    }
    __syncthreads();
    for (u32 size = 2; size <= span; size *= 2) {
      for (u32 stride = size / 2; stride; stride /= 2) {
        u32 i = 2 * threadIdx.x - (threadIdx.x & (stride - 1)), j = i + stride;
        u64 low_key = keys[i], high_key = keys[j];
        u16 low_slot = slots[i], high_slot = slots[j];
        bool ascends = size == span || !(i & size);
        if ((low_key > high_key || (low_key == high_key && low_slot > high_slot)) == ascends) {
          keys[i] = high_key, keys[j] = low_key;
          slots[i] = high_slot, slots[j] = low_slot;
        }
        __syncthreads();
      }
    }
    for (u32 i = threadIdx.x; i < tile; i += blockDim.x) {
      i64 which = first + i / span, start = which % runs * run;
      if (which < rows * runs && i % span < least(room, length - start))
        store_entry(entries, positions, which * room + i % span, keys[i], start + slots[i]);
    }
    __syncthreads();
  }
}

// An entry's place in the merged run is its own, plus the count of those in the other run that go before it.
extern "C" __global__ void df_merge_runs(const char *from, char *to, char *positions, i64 rows, i64 length, i64 kept,
                                         i64 run) {
  const i64 runs = (length + run - 1) / run, room = least(run, kept), merged_room = least(2 * run, kept);
  EACH_ITEM(i, rows * runs * room) {
    i64 place = i % room, own = i / room % runs, row = i / room / runs, other = own ^ 1;
    if (place >= length - own * run) continue;
    u64 key = key_at(from, i);
    place += bisect(least(room, length - other * run), [&](i64 j) {
      u64 theirs = key_at(from, (row * runs + other) * room + j);
      return theirs < key || (theirs == key && other < own);
    });
    if (place < merged_room)
      store_entry(to, positions, (row * ((runs + 1) / 2) + own / 2) * merged_room + place, key, position_at(from, i));
  }
}

extern "C" __global__ void df_search_sorted(char *result, const char *sorted, const char *values, i64 length,
                                            i64 count) {
  EACH_ITEM(i, count) {
    i64 value = load_bits(values, i, 8);
    store_bits(result, i, 8, bisect(length, [&](i64 j) { return i64(load_bits(sorted, j, 8)) <= value; }));
  }
}
