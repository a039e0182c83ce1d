// The state of a reduction. Each starts as its identity, and merging gives the same bits in either order.

template <class T> struct __align__(sizeof(T) < 4 ? 4 : sizeof(T)) Total {
  T value;
  DEV T result() const { return value; }
};

template <class T> struct Sum : Total<T> {
  DEV Sum() : Total<T>{0} {}
  DEV void add(T x) { this->value = plus(this->value, x); }
  DEV void add(T a, T b) { this->value = fma(a, b, this->value); }
  DEV void merge(const Sum &other) { add(other.value); }
};

template <class T> struct Product : Total<T> {
  DEV Product() : Total<T>{1} {}
  DEV void add(T x) { this->value = times(this->value, x); }
  DEV void merge(const Product &other) { add(other.value); }
};

template <class T> struct Max : Total<T> {
  DEV Max() : Total<T>{lowest<T>()} {}
  DEV void add(T x) { this->value = larger(this->value, x); }
  DEV void merge(const Max &other) { add(other.value); }
};

template <class T> struct Min : Total<T> {
  DEV Min() : Total<T>{highest<T>()} {}
  DEV void add(T x) { this->value = smaller(this->value, x); }
  DEV void merge(const Min &other) { add(other.value); }
};

// The first position of the extreme, with NaN beyond every number.
template <class T, bool LARGEST> struct Extreme {
  static constexpr Index NOWHERE = ~Index(0);
  T value = LARGEST ? lowest<T>() : highest<T>();
  Index position = NOWHERE;

  static DEV bool beats(T a, T b) { return (LARGEST ? a > b : a < b) || (a != a && b == b); }
  DEV void add(T x, Index at) {
    if (beats(x, value) || (!beats(value, x) && at < position)) value = x, position = at;
  }
  // For a position after all so far. A first element that only equals the identity is left to `result`.
  DEV void add_later(T x, Index at) {
    bool wins = !(LARGEST ? x <= value : x >= value) && value == value;
    value = wins ? x : value;
    position = wins ? at : position;
  }
  DEV void merge(const Extreme &other) { add(other.value, other.position); }
  DEV i64 result() const { return position == NOWHERE ? 0 : position; }
};

template <class T> using ArgMax = Extreme<T, true>;
template <class T> using ArgMin = Extreme<T, false>;

// For the sum of (x - centre)^2, by Welford's and Chan's updates: the squares are kept about the mean so far.
template <class T> struct Moments {
  float count = 0, mean = 0, squares = 0;

  DEV void add(float x) { add(x, count + 1); }
  DEV float count_for(int j) const { return j ? count : count + 1; } // of element j, where this is element 0's state
  DEV void add(float x, float new_count) {
    count = new_count;
    float gap = x - mean;
    mean = fma(gap, reciprocal_approx(count), mean);
    squares = fma(gap, x - mean, squares);
  }
  DEV void merge(const Moments &other) {
    bool leads = count > other.count || (count == other.count && mean > other.mean);
    Moments major = leads ? *this : other, minor = leads ? other : *this;
    count = major.count + minor.count;
    float gap = minor.mean - major.mean, shift = times(gap, times(minor.count, reciprocal_approx(larger(count, 1.f))));
    mean = major.mean + shift;
    squares = fma(times(shift, major.count), gap, major.squares + minor.squares);
  }
  DEV const Moments &result() const { return *this; }

  // The centre is a mean. If that is finite then so is every x, and only an overflow can have spoilt the sum.
  DEV float about(float centre) const {
    float gap = mean - centre, total = fma(times(count, gap), gap, squares);
    return !(total >= 0) && fabs(centre) < infinity<float>() ? infinity<float>() : total;
  }
};

// For the sum of exp(x - centre): the terms are kept about the largest x so far, whose own term is exactly 1.
template <class T> struct Exponentials {
  float largest = -0x1.fffffep127f, sum = 0; // finite, so that an x of -inf adds 0

  static DEV float power(float x) { return exp2_approx(times(x, 1.44269504f)); }
  DEV void add(float x) {
    float gap = x - largest, lesser = power(-fabs(gap));
    sum = gap > 0 ? fma(sum, lesser, 1.f) : sum + lesser;
    largest = larger(largest, x);
  }
  DEV void merge(const Exponentials &other) {
    float both = larger(largest, other.largest);
    sum = times(sum, power(largest - both)) + times(other.sum, power(other.largest - both));
    largest = both;
  }
  DEV const Exponentials &result() const { return *this; }
  DEV float about(float centre) const { return times(sum, power(largest - centre)); }
};

// A state for each element of a pack.
template <class State, int N> struct Each {
  State element[N];

  DEV State &operator[](int j) { return element[j]; }
  DEV void merge(const Each &other) {
    FOR(j, N) element[j].merge(other.element[j]);
  }
};

// A state as plain words, in which form it is shuffled, shared and stored.
template <class State> struct Words {
  static constexpr int COUNT = (sizeof(State) + 3) / 4, STEP = COUNT % 4 == 0 ? 4 : COUNT % 2 == 0 ? 2 : 1;
  __align__(4 * STEP) u32 word[COUNT];

  static DEV Words of(const State &state) {
    Words words = {};
    memcpy(words.word, &state, sizeof state);
    return words;
  }
  DEV State state() const {
    u32 copy[COUNT]; // by words, or the compiler may read memory by bytes
    FOR(k, COUNT) copy[k] = word[k];
    State state;
    memcpy((void *)&state, copy, sizeof state);
    return state;
  }
  template <bool COHERENT = false> static DEV State load(const void *from) {
    Words words = {};
    FOR(k, COUNT / STEP) {
      if constexpr (COHERENT)
        load_coherent<4 * STEP>((const u32 *)from + k * STEP, words.word + k * STEP);
      else
        load_if<4 * STEP>(true, (const u32 *)from + k * STEP, words.word + k * STEP);
    }
    return words.state();
  }
  DEV void store(void *to, bool on) const {
    FOR(k, COUNT / STEP) store_if<4 * STEP>(on, (u32 *)to + k * STEP, word + k * STEP);
  }
};

// Word by word, so that both stay in registers.
template <class State> DEV State either(bool first, const State &a, const State &b) {
  Words<State> words = Words<State>::of(a), others = Words<State>::of(b);
  FOR(k, words.COUNT) words.word[k] = first ? words.word[k] : others.word[k];
  return words.state();
}

// Merges part(first), part(first + step) and so on, below `end`. BATCH of them are read at once, so that each does not
// wait for the one before it.
template <int BATCH, class State, class Part>
DEV void merge_parts(State &state, u32 first, u32 step, u32 end, Part part) {
#pragma unroll 1
  for (; first < end; first += BATCH * step) {
    State parts[BATCH];
    FOR(k, BATCH) parts[k] = part(first + k * step < end ? first + k * step : first);
    FOR(k, BATCH)
      if (first + k * step < end) state.merge(parts[k]);
  }
}

// The state of the thread of this warp whose number differs in these bits.
template <class State> DEV State from_partner(const State &state, int bits) {
  Words<State> words = Words<State>::of(state);
  FOR(k, words.COUNT) words.word[k] = shuffle_xor(words.word[k], bits);
  return words.state();
}

// Merges over the threads of a warp whose numbers differ in the bits from FROM to below TO.
template <int FROM, int TO, class State> DEV void butterfly(State &state) {
#pragma unroll
  for (int step = FROM; step < TO; step *= 2) state.merge(from_partner(state, step));
}
