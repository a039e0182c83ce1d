// A depthwise convolution, with its channels last. A thread makes a strip of STRIP neighbours on a line, for CHANNELS
// channels, so that each element that it loads serves several taps. All places and counts fit in an int.

constexpr int STRIP = 8, CHANNELS = 4;

// The weight as floats, with its channels last.
extern "C" __global__ void df_turn_taps(char *turned, const char *weight, i64 channels, i64 taps, Type type) {
  EACH_ITEM(i, channels * taps) {
    u32 from = u32(i) % u32(channels) * u32(taps) + u32(i) / u32(channels);
    store_bits(turned, i, 4, __float_as_uint(float(load_real(weight, from, type))));
  }
}

template <int BYTES, Kind KIND> struct Pixel {
  static constexpr int bytes = BYTES;
  u32 words[CHANNELS * BYTES / 4] = {};

  DEV void load(bool on, const char *from) { load_if<CHANNELS * BYTES, READ_ONLY>(on, from, words); }

  DEV float operator[](int channel) const {
    if constexpr (BYTES == 4) return __uint_as_float(words[channel]);
    u32 word = words[channel / 2];
    if constexpr (KIND == REAL) return widen_f16(u16(word >> channel % 2 * 16));
    return __uint_as_float(channel % 2 ? word & 0xffff0000 : word << 16);
  }

  DEV void store(bool on, char *to, const float *sums) {
    for (int i = 0; i < CHANNELS * BYTES / 4; i++) {
      if constexpr (BYTES == 4)
        words[i] = __float_as_uint(sums[i]);
      else
        words[i] = KIND == REAL ? narrow_f16(sums[2 * i], sums[2 * i + 1]) : narrow_bf16(sums[2 * i], sums[2 * i + 1]);
    }
    store_if<CHANNELS * BYTES>(on, to, words);
  }
};

// Up to STRIP taps of a line that lie one stride apart. Tap t joins pixel i + t to place i of the strip.
struct Comb {
  int taps;
  u32 inside; // a bit for each pixel that is needed, and is no padding
  u32 pixel_step, tap_step;
};

// A pixel that is not inside stays 0 from one line to the next.
template <class P> DEV void add_line(float (&sums)[STRIP][CHANNELS], P (&pixels)[2 * STRIP - 1], const char *x,
                                     const char *turned, const Comb &comb) {
#pragma unroll
  for (int i = 0; i < 2 * STRIP - 1; i++) pixels[i].load(comb.inside >> i & 1, x + u64(comb.pixel_step) * i);
  Pixel<4, REAL> weights[2];
  weights[0].load(true, turned);
  float window[2 * STRIP - 1][CHANNELS];
#pragma unroll
  for (int i = 0; i < (STRIP - 1) * CHANNELS; i++)
    window[i / CHANNELS][i % CHANNELS] = pixels[i / CHANNELS][i % CHANNELS];
#pragma unroll
  for (int tap = 0; tap < STRIP; tap++) {
    bool goes_on = tap + 1 < STRIP && tap + 1 < comb.taps;
    weights[(tap + 1) % 2].load(goes_on, turned + u64(comb.tap_step) * (tap + 1));
#pragma unroll
    for (int c = 0; c < CHANNELS; c++) {
      window[tap + STRIP - 1][c] = pixels[tap + STRIP - 1][c];
#pragma unroll
      for (int i = 0; i < STRIP; i++) sums[i][c] = fma(window[tap + i][c], weights[tap % 2][c], sums[i][c]);
    }
    if (!goes_on) break;
  }
}

// `x` and `turned` are at the thread's image and channels. Taps share pixels only where there is no dilation.
template <class P> DEV void sum_strip(float (&sums)[STRIP][CHANNELS], const char *x, const char *turned, int channels,
                                      int row, int start, const Axis &down, const Axis &along) {
  const int taps = int(along.taps), stride = int(along.stride), length = int(along.given);
  const int period = along.dilation == 1 && stride < taps ? stride : taps;
#pragma unroll 1
  for (int phase = 0; phase < period; phase++) {
#pragma unroll 1
    for (int tap = phase; tap < taps; tap += STRIP * period) {
      const int first = start * stride + tap * int(along.dilation) - int(along.padding);
      Comb comb = {int(u32(taps - tap + period - 1) / u32(period)), 0, u32(stride * channels * P::bytes),
                   u32(period * channels * 4)};
#pragma unroll
      for (int i = 0; i < 2 * STRIP - 1; i++)
        comb.inside |= u32(i < STRIP - 1 + comb.taps && u32(first + i * stride) < u32(length)) << i;
      P pixels[2 * STRIP - 1];
#pragma unroll 1
      for (int tap_row = 0; tap_row < int(down.taps); tap_row++) {
        const int line = row * int(down.stride) + tap_row * int(down.dilation) - int(down.padding);
        if (u32(line) < u32(down.given))
          add_line(sums, pixels, x + i64(line * length + first) * (channels * P::bytes),
                   turned + (tap_row * taps + tap) * channels * 4, comb);
      }
    }
  }
}

// Items go across `lanes` groups of channels, and then down the rows, so that a block finds most lines in its cache.
template <class P> DEV void make_strip(u32 item, const char *x, const char *turned, char *result, int channels,
                                       u32 lanes, const Axis &down, const Axis &along) {
  const u32 rows = u32(down.made), width = u32(along.made), bands = channels / CHANNELS / lanes;
  const u32 strips = (width + STRIP - 1) / STRIP, column = item / lanes / rows;
  const u32 row = item / lanes % rows, channel = (column % bands * lanes + item % lanes) * CHANNELS;
  const u32 start = column / bands % strips * STRIP, image = column / bands / strips;
  float sums[STRIP][CHANNELS] = {};
  sum_strip<P>(sums, x + u64(image * u32(down.given) * u32(along.given) * channels + channel) * P::bytes,
               turned + channel * 4, channels, int(row), int(start), down, along);
  char *to = result + u64(((image * rows + row) * width + start) * channels + channel) * P::bytes;
#pragma unroll
  for (int i = 0; i < STRIP; i++) P().store(start + i < width, to + u64(u32(channels * P::bytes)) * i, sums[i]);
}

#define DEPTHWISE_PARAMETERS                                                                                           \
  const char *x, const char *turned, char *result, i64 count, i64 channels, i64 lanes, AXIS_PARAMETERS(0),             \
      AXIS_PARAMETERS(1)
#define MAKE_STRIPS(...)                                                                                               \
  EACH_ITEM(i, count)                                                                                                  \
  make_strip<Pixel<__VA_ARGS__>>(u32(i), x, turned, result, int(channels), u32(lanes), AXIS(0), AXIS(1))

// One kernel for all three types would spill registers.
extern "C" __global__ void __launch_bounds__(256, 2) df_depthwise_f16(DEPTHWISE_PARAMETERS) { MAKE_STRIPS(2, REAL); }
extern "C" __global__ void __launch_bounds__(256, 2) df_depthwise_bf16(DEPTHWISE_PARAMETERS) {
  MAKE_STRIPS(2, BRAIN_REAL);
}
extern "C" __global__ void __launch_bounds__(256, 2) df_depthwise_f32(DEPTHWISE_PARAMETERS) { MAKE_STRIPS(4, REAL); }
