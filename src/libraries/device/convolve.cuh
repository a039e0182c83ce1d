// A direct convolution, for what cuDNN will not take. It always has three spatial axes, and its channels last.

#define AXIS_PARAMETERS(n) i64 given##n, i64 taps##n, i64 made##n, i64 stride##n, i64 dilation##n, i64 padding##n
#define AXIS(n)                                                                                                        \
  { given##n, taps##n, made##n, stride##n, dilation##n, padding##n }

struct Axis {
  i64 given, taps, made, stride, dilation, padding;

  // The place in x that a tap joins to a place in the result, or -1.
  DEV i64 source(i64 place, i64 tap, bool transposed) const {
    i64 shift = tap * dilation - padding;
    if (transposed && (place - shift) % stride) return -1;
    i64 from = transposed ? (place - shift) / stride : place * stride + shift;
    return from >= 0 && from < given ? from : -1;
  }
};

// A group has `reads` channels of x, and `writes` of the result.
extern "C" __global__ void df_convolve(const char *x, const char *weight, char *result, i64 count, Type type,
                                       i64 transposed, i64 groups, i64 reads, i64 writes, AXIS_PARAMETERS(0),
                                       AXIS_PARAMETERS(1), AXIS_PARAMETERS(2)) {
  const Axis a = AXIS(0), b = AXIS(1), c = AXIS(2);
  const i64 taps = a.taps * b.taps * c.taps;
  EACH_ITEM(i, count) {
    i64 channel = i % (groups * writes), group = channel / writes, pixel = i / (groups * writes);
    i64 line = pixel / c.made, plane = line / b.made, image = plane / a.made;
    double sum = 0;
    for (i64 tap = 0; tap < taps; tap++) {
      i64 from_a = a.source(plane % a.made, tap / c.taps / b.taps, transposed);
      i64 from_b = b.source(line % b.made, tap / c.taps % b.taps, transposed);
      i64 from_c = c.source(pixel % c.made, tap % c.taps, transposed);
      if (from_a < 0 || from_b < 0 || from_c < 0) continue;
      i64 first = ((((image * a.given + from_a) * b.given + from_b) * c.given + from_c) * groups + group) * reads;
      for (i64 j = 0; j < reads; j++) {
        i64 at = transposed ? ((group * reads + j) * taps + tap) * writes + channel % writes
                            : (channel * taps + tap) * reads + j;
        sum += load_real(x, first + j, type) * load_real(weight, at, type);
      }
    }
    store_bits(result, i, type.bytes, bits_of_real(sum, type));
  }
}
