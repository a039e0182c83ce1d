// What the kernels of library ops share. They take their elements' type as an argument, so one module serves all.

#define EACH_ITEM(i, count)                                                                                            \
  for (i64 i = i64(blockIdx.x) * blockDim.x + threadIdx.x; i < (count); i += i64(gridDim.x) * blockDim.x)

enum Kind : u32 { UNSIGNED, SIGNED, REAL, BRAIN_REAL };

struct alignas(8) Type {
  u32 bytes;
  Kind kind;
};

// An element's bits, in the low ones.
DEV u64 load_bits(const char *array, i64 index, u32 bytes) {
  u32 words[2] = {};
  const char *from = array + index * bytes;
  load_if<1, READ_ONLY>(bytes == 1, from, words);
  load_if<2, READ_ONLY>(bytes == 2, from, words);
  load_if<4, READ_ONLY>(bytes == 4, from, words);
  load_if<8, READ_ONLY>(bytes == 8, from, words);
  return (u64(words[1]) << 32 | words[0]) & ~0ull >> (64 - 8 * bytes);
}

DEV void store_bits(char *array, i64 index, u32 bytes, u64 bits) {
  const u32 words[2] = {u32(bits), u32(bits >> 32)};
  char *to = array + index * bytes;
  store_if<1>(bytes == 1, to, words);
  store_if<2>(bytes == 2, to, words);
  store_if<4>(bytes == 4, to, words);
  store_if<8>(bytes == 8, to, words);
}

DEV double load_real(const char *array, i64 index, Type type) {
  u64 bits = load_bits(array, index, type.bytes);
  if (type.bytes == 8) return __longlong_as_double(bits);
  if (type.bytes == 4) return __uint_as_float(u32(bits));
  return type.kind == REAL ? widen_f16(u16(bits)) : __uint_as_float(u32(bits) << 16);
}

DEV u64 bits_of_real(double real, Type type) {
  if (type.bytes == 8) return __double_as_longlong(real);
  if (type.bytes == 4) return __float_as_uint(float(real));
  return type.kind == REAL ? narrow_f16(float(real), 0) : narrow_bf16(float(real), 0);
}

// How many of the first `count` positions are `before`, where all those come first.
template <class Before> DEV i64 bisect(i64 count, Before before) {
  i64 low = 0;
  for (i64 high = count; low < high;) {
    i64 middle = low + (high - low) / 2;
    if (before(middle))
      low = middle + 1;
    else
      high = middle;
  }
  return low;
}

DEV i64 least(i64 a, i64 b) { return a < b ? a : b; }
