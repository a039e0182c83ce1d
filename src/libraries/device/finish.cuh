// The parts of a product's epilogue that cuBLASLt does not do, in place. `work` says which of the sums and the bias are
// added, and whether GELU follows.

enum { TAKE_SUMS = 1, TAKE_BIAS = 2, APPLY_GELU = 4 };

DEV float finish(float sum, float bias, i64 work) {
  float x = !(work & TAKE_BIAS) ? sum : work & TAKE_SUMS ? sum + bias : bias;
  return work & APPLY_GELU ? x / (1 + exp(-x * (1.5957691216f + 0.0713548163f * x * x))) : x;
}

template <class P> DEV void finish_packs(char *sums, const char *bias, i64 rows, u32 packs, i64 work) {
  constexpr int BYTES = CHANNELS * P::bytes;
  EACH_ITEM(i, rows * packs) {
    P sum, addend;
    sum.load(work & TAKE_SUMS, sums + i * BYTES);
    addend.load(true, bias + u64(i >> 32 ? u32(i % packs) : u32(i) % packs) * BYTES);
    float results[CHANNELS];
    for (int c = 0; c < CHANNELS; c++) results[c] = finish(sum[c], addend[c], work);
    sum.store(true, sums + i * BYTES, results);
  }
}

// With `packed`, each row is whole packs of CHANNELS elements, and all are aligned.
extern "C" __global__ void df_finish_product(char *sums, const char *bias, i64 rows, i64 columns, Type type, i64 work,
                                             i64 packed) {
  u32 packs = u32(columns / CHANNELS);
  if (!packed) {
    EACH_ITEM(i, rows * columns) {
      float sum = work & TAKE_SUMS ? float(load_real(sums, i, type)) : 0;
      float result = finish(sum, float(load_real(bias, i % columns, type)), work);
      store_bits(sums, i, type.bytes, bits_of_real(result, type));
    }
  } else if (type.bytes == 4) {
    finish_packs<Pixel<4, REAL>>(sums, bias, rows, packs, work);
  } else if (type.kind == REAL) {
    finish_packs<Pixel<2, REAL>>(sums, bias, rows, packs, work);
  } else {
    finish_packs<Pixel<2, BRAIN_REAL>>(sums, bias, rows, packs, work);
  }
}
