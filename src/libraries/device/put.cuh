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

extern "C" __global__ void df_put_rows(char *result, const char *x, const char *sorted, const char *updates, u32 *fault,
                                       i64 rows, i64 width, i64 count, Type type, Combination how) {
  if (blockIdx.x == 0 && threadIdx.x == 0 && count && key_at(sorted, count - 1) >= u64(rows)) {
    const u32 one = 1;
    if (!fault) trap();
    store_if<4>(true, fault, &one);
  }
  EACH_ITEM(i, rows * width) {
    u64 row = i / width, bits = load_bits(x, i, type.bytes);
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
