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
  DEV void merge(const Extreme &other) { add(other.value, other.position); }
  DEV i64 result() const { return position == NOWHERE ? 0 : position; }
};

template <class T> using ArgMax = Extreme<T, true>;
template <class T> using ArgMin = Extreme<T, false>;

// A state for each lane of a pack.
template <class State, int N> struct Each {
  State lane[N];

  DEV State &operator[](int j) { return lane[j]; }
  DEV void merge(const Each &other) {
    FOR(j, N) lane[j].merge(other.lane[j]);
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
    State state;
    memcpy((void *)&state, word, sizeof state);
    return state;
  }
  static DEV State load(const void *from) {
    Words words = {};
    FOR(k, COUNT / STEP) load_if<4 * STEP>(true, (const u32 *)from + k * STEP, words.word + k * STEP);
    return words.state();
  }
  DEV void store(void *to, bool on) const {
    FOR(k, COUNT / STEP) store_if<4 * STEP>(on, (u32 *)to + k * STEP, word + k * STEP);
  }
};

// Merges over the threads of a warp whose numbers differ in the bits from FROM to below TO.
template <int FROM, int TO, class State> DEV void butterfly(State &state) {
#pragma unroll
  for (int step = FROM; step < TO; step *= 2) {
    Words<State> words = Words<State>::of(state);
    FOR(k, words.COUNT) words.word[k] = shuffle_xor(words.word[k], step);
    state.merge(words.state());
  }
}

// Partial results in global memory: for each stage in turn, `pieces` runs of `pitch` states, one for each row.
struct Partials {
  char *stage;
  Index pitch;
  u32 pieces;

  template <class State> DEV State *at(u32 piece, Index row) const {
    return (State *)stage + (u64(piece) * pitch + row);
  }
  template <class State> DEV void next_stage() { stage = (char *)at<State>(pieces, 0); }
};
