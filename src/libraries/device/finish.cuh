// The parts of a product's epilogue that cuBLASLt does not do, in place. `work` says which of the sums and the bias are
// added, and whether GELU follows.

enum { TAKE_SUMS = 1, TAKE_BIAS = 2, APPLY_GELU = 4, MEND_OVERFLOW = 8 };

// A batch of m by k matrices, and one k by n matrix, in f16. Strides are in elements.
struct Factors {
  const char *a, *b;
  i64 m, k, a_batch, a_row, a_term, b_term, b_column;

  // A sum that was rounded to infinity may be finite with its bias, so it is worked out again.
  DEV float mend(float rounded, i64 index, i64 columns, i64 work) const {
    if (!(work & MEND_OVERFLOW) || __float_as_uint(rounded) << 1 != 0xff000000) return rounded;
    i64 row = index / columns, left = row / m * a_batch + row % m * a_row, right = index % columns * b_column;
    float sum = 0;
#pragma unroll 1
    for (i64 term = 0; term < k; term++)
      sum += widen_f16(u16(load_bits(a, left + term * a_term, 2))) *
             widen_f16(u16(load_bits(b, right + term * b_term, 2)));
    return sum;
  }
};

DEV float finish(float sum, float bias, i64 work) {
  float x = !(work & TAKE_BIAS) ? sum : work & TAKE_SUMS ? sum + bias : bias;
  return work & APPLY_GELU ? x / (1 + exp(-x * (1.5957691216f + 0.0713548163f * x * x))) : x;
}

template <class P>
DEV void finish_packs(char *sums, const char *bias, i64 rows, u32 packs, i64 work, const Factors &factors) {
  constexpr int BYTES = CHANNELS * P::bytes;
  EACH_ITEM(i, rows * packs) {
    P sum, addend;
    sum.load(work & TAKE_SUMS, sums + i * BYTES);
    addend.load(true, bias + u64(i >> 32 ? u32(i % packs) : u32(i) % packs) * BYTES);
    float results[CHANNELS];
    for (int c = 0; c < CHANNELS; c++)
      results[c] = finish(factors.mend(sum[c], i * CHANNELS + c, i64(packs) * CHANNELS, work), addend[c], work);
    sum.store(true, sums + i * BYTES, results);
  }
}

// With `packed`, each row is whole packs of CHANNELS elements, and all are aligned.
extern "C" __global__ void df_finish_product(char *sums, const char *bias, i64 rows, i64 columns, Type type, i64 work,
                                             i64 packed, const char *a, const char *b, i64 m, i64 k, i64 a_batch,
                                             i64 a_row, i64 a_term, i64 b_term, i64 b_column) {
  const Factors factors = {a, b, m, k, a_batch, a_row, a_term, b_term, b_column};
  u32 packs = u32(columns / CHANNELS);
  if (!packed) {
    EACH_ITEM(i, rows * columns) {
      float sum = work & TAKE_SUMS ? factors.mend(float(load_real(sums, i, type)), i, columns, work) : 0;
      float result = finish(sum, float(load_real(bias, i % columns, type)), work);
      store_bits(sums, i, type.bytes, bits_of_real(result, type));
    }
  } else if (type.bytes == 4) {
    finish_packs<Pixel<4, REAL>>(sums, bias, rows, packs, work & ~MEND_OVERFLOW, factors);
  } else if (type.kind == REAL) {
    finish_packs<Pixel<2, REAL>>(sums, bias, rows, packs, work, factors);
  } else {
    finish_packs<Pixel<2, BRAIN_REAL>>(sums, bias, rows, packs, work & ~MEND_OVERFLOW, factors);
  }
}
