// Packs: the elements that one thread moves at once, and the ways in which they can lie in a tensor.
// `Index` is unsigned and 32 or 64 bits wide. Its arithmetic wraps, and it is read as `Signed` where its value counts.

#define FOR(i, n) _Pragma("unroll") for (int i = 0; i < (n); i++) // n is a constant, so arrays stay in registers

// ---- Indices

// A divisor of at least 1, as the host's multiply-shift constants. Exact for numerators that are not negative.
struct Divisor {
  Index multiplier;
  u32 shift;
};

DEV Index operator/(Index n, Divisor by) {
  if constexpr (sizeof(Index) == 4)
    return (__umulhi(n, by.multiplier) + n) >> by.shift;
  else
    return (__umul64hi(n, by.multiplier) + n) >> by.shift;
}

template <class By> DEV Index floor_divide(Index n, By by) {
  Index sign = Signed(n) < 0 ? ~Index(0) : 0;
  return (n ^ sign) / by ^ sign;
}

// A number from 1 to 46,340, which another of that size is divided by in one product.
struct __align__(8) Count {
  u32 value, inverse;
};

DEV u32 operator/(u32 n, Count by) { return __umulhi(2 * n, by.inverse); }

// ---- Elements

struct f16 {
  u16 bits;
};

struct bf16 {
  u16 bits;
};

template <class A, class B> constexpr bool SAME = false;
template <class A> constexpr bool SAME<A, A> = true;
template <class T> constexpr bool HALF = SAME<T, f16> || SAME<T, bf16>;
template <class T> constexpr bool REAL = SAME<T, float> || SAME<T, double>;

// The type that an element is computed in.
template <class T, bool = HALF<T>> struct Computed { typedef T Type; };
template <class T> struct Computed<T, true> { typedef float Type; };
template <class T> using Wide = typename Computed<T>::Type;

// V elements, as they lie in memory.
template <class T, int V> struct Pack {
  static constexpr int BYTES = V * sizeof(T), WORDS = (BYTES + 3) / 4, BITS = 8 * sizeof(T);
  static constexpr int STEP = BYTES < 16 ? BYTES : 16, STEPS = BYTES / STEP; // bytes in one access, and accesses
  u32 word[WORDS] = {};

  // Element j, at the low end of a pack of its own, perhaps with other bits above it.
  DEV Pack<T, 1> element(int j) const {
    Pack<T, 1> one;
    FOR(k, one.WORDS) one.word[k] = word[j * BITS / 32 + k] >> j * BITS % 32;
    return one;
  }

  // Sets element j from the low end of `one`, after those before it. The bits above it are left to chance.
  DEV void fill(int j, Pack<T, 1> one) {
    const int shift = j * BITS % 32;
    FOR(k, one.WORDS) {
      u32 &to = word[j * BITS / 32 + k];
      to = (to & (1u << shift) - 1) | one.word[k] << shift;
    }
  }

  DEV Wide<T> operator[](int j) const {
    Pack<T, 1> one = element(j);
    if constexpr (SAME<T, bf16>)
      return __uint_as_float(j % 2 ? word[j / 2] & 0xffff0000 : word[j / 2] << 16);
    else if constexpr (SAME<T, f16>)
      return widen_f16(u16(one.word[0]));
    else if constexpr (SAME<T, bool>)
      return u8(one.word[0]) != 0;
    else if constexpr (SAME<T, float>)
      return __uint_as_float(one.word[0]);
    else if constexpr (SAME<T, double>)
      return __longlong_as_double(i64(u64(one.word[1]) << 32 | one.word[0]));
    else if constexpr (BITS == 64)
      return T(u64(one.word[1]) << 32 | one.word[0]);
    else
      return T(one.word[0]);
  }
};

// A pack that starts with any bits, for one that is looked at only where it has been set.
template <class T, int V> struct Unset : Pack<T, V> {
  using Pack<T, V>::operator=;
  DEV Unset() {
    FOR(k, Unset::WORDS) this->word[k] = any_word();
  }
};

template <class T, int V> DEV Pack<T, V> pack(const Wide<T> *values) {
  Pack<T, V> packed;
  if constexpr (HALF<T>) {
    FOR(k, packed.WORDS) {
      float low = values[2 * k], high = V > 1 ? values[2 * k + 1] : 0;
      packed.word[k] = SAME<T, f16> ? narrow_f16(low, high) : narrow_bf16(low, high);
    }
  } else {
    FOR(j, V) {
      u64 bits;
      if constexpr (SAME<T, float>)
        bits = __float_as_uint(values[j]);
      else if constexpr (SAME<T, double>)
        bits = __double_as_longlong(values[j]);
      else
        bits = u64(values[j]) & ~0ull >> (64 - packed.BITS);
      Pack<T, 1> one;
      FOR(k, one.WORDS) one.word[k] = u32(bits >> 32 * k);
      packed.fill(j, one);
    }
  }
  return packed;
}

template <class T> DEV Pack<T, 1> bits_of(T element) {
  Pack<T, 1> one;
  if constexpr (HALF<T>)
    one.word[0] = element.bits;
  else
    one = pack<T, 1>(&element);
  return one;
}

template <class T> DEV T element_of(Pack<T, 1> one) {
  if constexpr (HALF<T>)
    return {u16(one.word[0])};
  else
    return one[0];
}

// V elements that were loaded one by one, and are packed only if they are to be held.
template <class T, int V> struct Loose {
  Pack<T, 1> element[V];

  DEV Wide<T> operator[](int j) const { return element[j][0]; }
  DEV operator Pack<T, V>() const {
    Pack<T, V> packed;
    FOR(j, V) packed.fill(j, element[j]);
    return packed;
  }
};

// V elements, of which each two neighbours are one.
template <class T, int V> struct Twice {
  Pack<T, V / 2> span;

  DEV Wide<T> operator[](int j) const { return span[j / 2]; }
  DEV operator Pack<T, V>() const {
    Pack<T, V> packed;
    FOR(j, V) packed.fill(j, span.element(j / 2));
    return packed;
  }
};

template <class T> DEV Pack<T, 1> one_of(Wide<T> value) { return pack<T, 1>(&value); }

// A pack that starts `shift` bytes into two aligned vectors. It is shifted where it is used, so loading never waits.
template <class T, int V> struct Shifted {
  Pack<T, 2 * V> both;
  u32 shift = 0;

  DEV Wide<T> operator[](int j) const {
    u32 by_eight[6], by_four[5];
    Pack<T, V> shifted;
    FOR(k, 6) by_eight[k] = shift & 8 ? both.word[k + 2] : both.word[k];
    FOR(k, 5) by_four[k] = shift & 4 ? by_eight[k + 1] : by_eight[k];
    FOR(k, 4) shifted.word[k] = sizeof(T) < 4 ? funnel_shift(by_four[k], by_four[k + 1], 8 * shift) : by_four[k];
    return shifted[j];
  }
};

// ---- Where a pack lies in the loop

// V neighbouring columns of a row, or rows of a column. A RAGGED pack may hang over either end of the loop.
template <int V, bool RAGGED> struct Place {
  static constexpr u32 ALL = (1 << V) - 1;
  Index row, column;                   // of element 0
  bool live;                           // some element is inside the loop
  u32 mask;                            // which elements are, if any is
  Index row_tile = 0, column_tile = 0; // where the row and the column count within a tile

  // Leaves out the elements whose bit is 0.
  DEV void narrow(u32 inside) {
    mask &= inside;
    live = live && mask;
  }

  DEV bool owns(int j) const { return live && (!RAGGED || mask >> j & 1); }
  DEV bool is_whole() const { return !RAGGED || mask == ALL; }

  // Not 0 where `on` and owns(j). As one bit of a word, it is a predicate after one instruction, not three.
  DEV u32 enables(int j, bool on) const { return RAGGED ? (on && live ? mask : 0) & 1 << j : on && live; }
};

// An axis cut into packs, so that the first pack starts `head` elements before the axis does.
template <int V, bool RAGGED> struct Cut {
  Index packs;
  u32 head, first_mask, last_mask;

  DEV Cut(Index length, u32 before) : head(RAGGED ? before % V : 0) {
    packs = (head + length + V - 1) / V;
    first_mask = Place<V, RAGGED>::ALL << head & Place<V, RAGGED>::ALL;
    last_mask = Place<V, RAGGED>::ALL >> u32(packs * V - head - length);
  }
  DEV Index start(Index pack) const { return pack * V - head; }
  DEV u32 mask(Index pack) const {
    return (pack == 0 ? first_mask : ~0u) & (pack == packs - 1 ? last_mask : Place<V, RAGGED>::ALL);
  }
};

// ---- Loads and stores. `offset` is that of element 0, and nothing is touched unless `on`.

template <int USE = PLAIN, int V, class T> DEV void load_aligned(Pack<T, V> &to, const T *from, u32 on) {
  FOR(k, to.STEPS) load_if<Pack<T, V>::STEP, USE>(on, (const char *)from + 16 * k, to.word + 4 * k);
}

template <bool LAST_USE = false, int V, class T> DEV void store_aligned(T *to, const Pack<T, V> &from, u32 on) {
  FOR(k, from.STEPS) store_if<Pack<T, V>::STEP, LAST_USE>(on, (char *)to + 16 * k, from.word + 4 * k);
}

template <int USE = PLAIN, class T> DEV Pack<T, 1> load_one(const T *tensor, Index offset, bool on) {
  Pack<T, 1> one;
  load_aligned<USE>(one, tensor + Signed(offset), on);
  return one;
}

// Neighbouring elements, at any alignment.
template <int USE = PLAIN, int V, bool RAGGED, class T>
DEV Loose<T, V> load_run(Place<V, RAGGED> at, const T *tensor, Index offset, bool on) {
  Loose<T, V> run;
  FOR(j, V) load_aligned<USE>(run.element[j], tensor + Signed(offset) + j, at.enables(j, on));
  return run;
}

// A ragged pack is loaded whole, with its neighbours' elements, unless it crosses an end of the tensor.
template <int V, bool RAGGED> DEV bool is_inside(Place<V, RAGGED>, Index offset, Index length) {
  return !RAGGED || (Signed(offset) >= 0 && offset + V <= length);
}

// Neighbouring elements, aligned as a pack. The rare case comes last, or the usual load would wait for those before it.
template <int USE = PLAIN, bool CLEARS = false, int V, bool RAGGED, class T>
DEV Pack<T, V> load_vector(Place<V, RAGGED> at, const T *tensor, Index offset, bool on, Index length = 0) {
  Pack<T, V> vector;
  if constexpr (!CLEARS) vector = Unset<T, V>();
  bool inside = is_inside(at, offset, length);
  load_aligned<USE>(vector, tensor + Signed(offset), on && at.live && inside);
  if (on && at.live && !inside) vector = load_run<USE>(at, tensor, offset, true);
  return vector;
}

// True, but the compiler cannot tell that without waiting for the pack's load.
template <class T, int V> DEV bool has_arrived(const Pack<T, V> &pack) { return !(pack.word[0] & in_register(0)); }

// For a load with a condition of its own. Into unset registers, ptxas takes loads of one address under different
// conditions for the same load, and keeps only the first.
template <int USE = PLAIN, int V, bool RAGGED, class T>
DEV Pack<T, V> load_guarded(Place<V, RAGGED> at, const T *tensor, Index offset, bool on, Index length = 0) {
  return load_vector<USE, true>(at, tensor, offset, on, length);
}

// As load_vector, but `vector` where it is not `on`.
template <int USE = PLAIN, int V, class T>
DEV Pack<T, V> load_over(Pack<T, V> vector, Place<V, false> at, const T *tensor, Index offset, bool on) {
  load_aligned<USE>(vector, tensor + Signed(offset), on && at.live);
  return vector;
}

// A run of 16 bytes in two loads, except at the ends of the tensor.
template <int USE = PLAIN, int V, bool RAGGED, class T>
DEV Shifted<T, V> load_shifted(Place<V, RAGGED> at, const T *tensor, Index offset, bool on, Index length) {
  Shifted<T, V> shifted;
  u32 shift = u64(tensor + Signed(offset)) % 16;
  Index start = offset - shift / sizeof(T);
  bool inside = Signed(start) >= 0 && start + 2 * V <= length;
  if (on && at.live && !inside) {
    Pack<T, V> run = load_run<USE>(at, tensor, offset, true);
    FOR(k, 4) shifted.both.word[k] = run.word[k];
  }
  load_aligned<USE>(shifted.both, tensor + Signed(start), on && at.live && inside);
  shifted.shift = inside ? shift : 0;
  return shifted;
}

// Element j is number j / REPEATS * STRIDE + PHASE of some whole vectors. One that is outside the tensor is not loaded.
template <int REPEATS, int STRIDE, int PHASE, int USE, int V, bool RAGGED, class T>
DEV Loose<T, V> load_pairs(Place<V, RAGGED> at, const T *tensor, Index offset, Index length) {
  Pack<T, V / REPEATS * STRIDE> span;
  FOR(k, span.STEPS) {
    Index start = offset - PHASE + k * 16 / sizeof(T);
    load_if<decltype(span)::STEP, USE>(at.live && start < length, tensor + start, span.word + 4 * k);
  }
  Loose<T, V> picked;
  FOR(j, V) picked.element[j] = span.element(j / REPEATS * STRIDE + PHASE);
  return picked;
}

// As load_pairs that takes each twice, but they stay packed.
template <int USE = PLAIN, int V, bool RAGGED, class T>
DEV Twice<T, V> load_twice(Place<V, RAGGED> at, const T *tensor, Index offset, Index length) {
  Twice<T, V> pairs = {Unset<T, V / 2>()};
  load_aligned<USE>(pairs.span, tensor + Signed(offset), at.live && offset < length);
  return pairs;
}

template <class T> DEV void store_one(T *tensor, Index offset, bool on, Wide<T> value) {
  store_aligned(tensor + Signed(offset), pack<T, 1>(&value), on);
}

template <int V, bool RAGGED, class T>
DEV void store_elements(Place<V, RAGGED> at, T *to, const Pack<T, V> &from, bool on) {
  FOR(j, V) store_aligned(to + j, from.element(j), at.enables(j, on));
}

template <int V, bool RAGGED, class T>
DEV void store_run(Place<V, RAGGED> at, T *tensor, Index offset, bool on, const Wide<T> *values) {
  store_elements(at, tensor + Signed(offset), pack<T, V>(values), on);
}

template <bool LAST_USE = false, int V, bool RAGGED, class T>
DEV void store_vector(Place<V, RAGGED> at, T *tensor, Index offset, bool on, const Wide<T> *values) {
  Pack<T, V> vector = pack<T, V>(values);
  store_aligned<LAST_USE>(tensor + Signed(offset), vector, on && at.live && at.is_whole());
  if (!at.is_whole()) store_elements(at, tensor + Signed(offset), vector, on);
}

// Passes a gathered value on, and raises the flag if its index was out of range. With no flag, that stops the kernel.
template <class T> DEV T report(u32 *fault, bool out_of_range, T value) {
  const u32 one = 1;
  if (out_of_range && !fault) trap();
  store_if<4>(out_of_range, fault, &one);
  return value;
}
