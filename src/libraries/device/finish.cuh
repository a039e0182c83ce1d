// A product's epilogue, done in place where cuBLASLt does not do it. Each row of `sums` gets the bias.

DEV float finish(float x, i64 gelu) { return gelu ? x / (1 + exp(-x * (1.5957691216f + 0.0713548163f * x * x))) : x; }

template <class P> DEV void finish_packs(char *sums, const char *bias, i64 rows, u32 packs, i64 gelu) {
  constexpr int BYTES = CHANNELS * P::bytes;
  EACH_ITEM(i, rows * packs) {
    P sum, addend;
    sum.load(true, sums + i * BYTES);
    addend.load(true, bias + u64(i >> 32 ? u32(i % packs) : u32(i) % packs) * BYTES);
    float results[CHANNELS];
    for (int c = 0; c < CHANNELS; c++) results[c] = finish(sum[c] + addend[c], gelu);
    sum.store(true, sums + i * BYTES, results);
  }
}

// With `packed`, each row is whole packs of CHANNELS elements, and all are aligned.
extern "C" __global__ void df_finish_product(char *sums, const char *bias, i64 rows, i64 columns, Type type, i64 gelu,
                                             i64 packed) {
  u32 packs = u32(columns / CHANNELS);
  if (!packed) {
    EACH_ITEM(i, rows * columns) {
      float sum = float(load_real(sums, i, type)) + float(load_real(bias, i % columns, type));
      store_bits(sums, i, type.bytes, bits_of_real(finish(sum, gelu), type));
    }
  } else if (type.bytes == 4) {
    finish_packs<Pixel<4, REAL>>(sums, bias, rows, packs, gelu);
  } else if (type.kind == REAL) {
    finish_packs<Pixel<2, REAL>>(sums, bias, rows, packs, gelu);
  } else {
    finish_packs<Pixel<2, BRAIN_REAL>>(sums, bias, rows, packs, gelu);
  }
}
