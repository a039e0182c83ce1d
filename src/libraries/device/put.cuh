// A scatter whose indices are sorted: each key is a row, and each position an update's.

enum Combination : i64 { REPLACE, SUM, PRODUCT, LARGEST, SMALLEST };

template <class T> DEV T combine(Combination how, T a, T b) {
  if (how == SUM) return a + b;
  if (how == PRODUCT) return a * b;
  return (how == LARGEST ? a > b : a < b) || a != a ? a : b;
}

DEV u64 combine_bits(Combination how, Type type, u64 a, u64 b) {
  if (type.kind == REAL && type.bytes == 4)
    return __float_as_uint(combine(how, __uint_as_float(u32(a)), __uint_as_float(u32(b))));
  if (type.kind == REAL) return __double_as_longlong(combine(how, __longlong_as_double(a), __longlong_as_double(b)));
  return type.kind == SIGNED && how >= LARGEST ? u64(combine(how, i64(a), i64(b))) : combine(how, a, b);
}

DEV void report_stray(const char *sorted, i64 count, i64 rows, u32 *fault) {
  if (blockIdx.x == 0 && threadIdx.x == 0 && count && key_at(sorted, count - 1) >= u64(rows)) {
    const u32 one = 1;
    if (!fault) trap();
    store_if<4>(true, fault, &one);
  }
}

// Unless `x_varies`, x is one element.
extern "C" __global__ void df_put_rows(char *result, const char *x, i64 x_varies, const char *sorted,
                                       const char *updates, u32 *fault, i64 rows, i64 width, i64 count, Type type,
                                       Combination how) {
  report_stray(sorted, count, rows, fault);
  EACH_ITEM(i, rows * width) {
    u64 row = i / width, bits = load_bits(x, i * x_varies, type.bytes);
    i64 first = bisect(count, [&](i64 j) { return key_at(sorted, j) < row; }), end = first;
    if (first < count && key_at(sorted, first) == row)
      end += bisect(count - first, [&](i64 j) { return key_at(sorted, first + j) == row; });
    for (i64 j = how == REPLACE && end > first ? end - 1 : first; j < end; j++) {
      u64 update = load_bits(updates, position_at(sorted, j) * width + i % width, type.bytes);
      bits = how == REPLACE ? update : combine_bits(how, type, bits, update);
    }
    store_bits(result, i, type.bytes, bits);
  }
}

// ---- By packs of 4 or 16 bytes. With a `chunk` they are sums of f32, and otherwise the last update wins.

constexpr u32 LOADS_AT_ONCE = 4;

struct Packs {
  const char *sorted, *updates;
  char *starts, *parts;
  i64 rows;
  u32 packs, chunk; // in a row; of entries
};

// Adds the packs at `place(j)`, for each j from `first` up to `end`.
template <int BYTES, class Place> DEV void add_packs(u32 *sum, const char *from, u32 first, u32 end, Place place) {
  for (; first < end; first += LOADS_AT_ONCE) {
    i64 places[LOADS_AT_ONCE];
    u32 terms[LOADS_AT_ONCE][BYTES / 4] = {};
    for (u32 j = 0; j < LOADS_AT_ONCE; j++) places[j] = place(first + j < end ? first + j : first);
    for (u32 j = 0; j < LOADS_AT_ONCE; j++) load_if<BYTES>(first + j < end, from + places[j] * BYTES, terms[j]);
    for (u32 j = 0; j < LOADS_AT_ONCE; j++)
      for (int k = 0; k < BYTES / 4; k++)
        if (first + j < end) sum[k] = __float_as_uint(__uint_as_float(sum[k]) + __uint_as_float(terms[j][k]));
  }
}

template <int BYTES> DEV void add_updates(u32 *sum, const Packs &p, u32 pack, u32 first, u32 end) {
  add_packs<BYTES>(sum, p.updates, first, end, [&](u32 j) { return position_at(p.sorted, j) * p.packs + pack; });
}

DEV i64 quotient(i64 item, u32 packs) { return item >> 32 ? item / packs : i64(u32(item) / packs); }

template <int BYTES> DEV void sum_chunk(const Packs &p, i64 item) {
  u32 which = u32(quotient(item, p.packs)), first = which * p.chunk, sum[BYTES / 4];
  if (key_at(p.sorted, first) != key_at(p.sorted, first + p.chunk - 1)) return;
  for (int k = 0; k < BYTES / 4; k++) sum[k] = __float_as_uint(-0.0f);
  add_updates<BYTES>(sum, p, u32(item - i64(which) * p.packs), first, first + p.chunk);
  store_if<BYTES>(true, p.parts + item * BYTES, sum);
}

// Fills in `starts`, which has one more word than there are rows, and `parts`.
extern "C" __global__ void df_find_rows(const char *sorted, const char *updates, char *starts, char *parts, i64 rows,
                                        i64 packs, i64 pack_bytes, i64 chunk, i64 count, u32 *fault) {
  const Packs p = {sorted, updates, starts, parts, rows, u32(packs), u32(chunk)};
  const i64 sums = chunk ? count / chunk * packs : 0;
  report_stray(sorted, count, rows, fault);
  EACH_ITEM(i, sums + rows + 1) {
    if (i >= sums)
      store_bits(starts, i - sums, 4, bisect(count, [&](i64 j) { return key_at(sorted, j) < u64(i - sums); }));
    else if (pack_bytes == 16)
      sum_chunk<16>(p, i);
    else
      sum_chunk<4>(p, i);
  }
}

template <int BYTES> DEV void put_packs(const Packs &p, char *result, const char *x, bool x_varies) {
  const u32 filling = x_varies ? 0 : u32(load_bits(x, 0, 4));
  EACH_ITEM(i, p.rows * p.packs) {
    i64 row = quotient(i, p.packs);
    u32 pack = u32(i - row * p.packs), value[BYTES / 4];
    u32 first = u32(load_bits(p.starts, row, 4)), end = u32(load_bits(p.starts, row + 1, 4));
    for (int k = 0; k < BYTES / 4; k++) value[k] = filling;
    load_if<BYTES>(x_varies, x + i * BYTES, value);
    if (first < end && !p.chunk) {
      load_if<BYTES>(true, p.updates + (position_at(p.sorted, end - 1) * p.packs + pack) * BYTES, value);
    } else if (first < end) {
      u32 low = (first + p.chunk - 1) / p.chunk, high = end / p.chunk;
      if (low < high) {
        add_updates<BYTES>(value, p, pack, first, low * p.chunk);
        add_packs<BYTES>(value, p.parts, low, high, [&](u32 j) { return i64(j) * p.packs + pack; });
        first = high * p.chunk;
      }
      add_updates<BYTES>(value, p, pack, first, end);
    }
    store_if<BYTES>(true, result + i * BYTES, value);
  }
}

extern "C" __global__ void df_put_packs(const char *sorted, const char *updates, char *starts, char *parts, i64 rows,
                                        i64 packs, i64 pack_bytes, i64 chunk, char *result, const char *x,
                                        i64 x_varies) {
  const Packs p = {sorted, updates, starts, parts, rows, u32(packs), u32(chunk)};
  if (pack_bytes == 16)
    put_packs<16>(p, result, x, x_varies);
  else
    put_packs<4>(p, result, x, x_varies);
}
