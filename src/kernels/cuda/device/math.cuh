// The scalar functions that the table of ops names, where CUDA has none with the meaning that we want.

template <class T> constexpr bool NEGATIVES = T(-1) < T(0);

template <class T> DEV T infinity() { return T(__uint_as_float(0x7f800000)); }

template <class T> DEV T highest() {
  if constexpr (REAL<T>)
    return infinity<T>();
  else
    return T(~0ull >> (64 - 8 * sizeof(T) + NEGATIVES<T>));
}

template <class T> DEV T lowest() {
  if constexpr (REAL<T>)
    return -infinity<T>();
  else
    return NEGATIVES<T> ? T(~u64(highest<T>())) : T(0);
}

template <class To, class From> DEV Wide<To> convert(From x) {
  if constexpr (HALF<To>) {
    float single = float(x);
    return pack<To, 1>(&single)[0];
  } else if constexpr (!REAL<From> || REAL<To> || SAME<To, bool>) {
    return To(x);
  } else if constexpr (sizeof(To) < 4) {
    return To(convert<i32>(x));
  } else {
    return x != x ? 0 : x <= From(lowest<To>()) ? lowest<To>() : x >= From(highest<To>()) ? highest<To>() : To(x);
  }
}

// float(code) - less, for a code of BITS bits, whose top bit may be FLIPPED, and a small whole number.
// The code goes into the mantissa as far up as
// element j of a pack has it in its half of a word, so that it need not be shifted.
template <int BITS, bool FLIPPED> DEV float code_minus(u8 code, float less, int j) {
  const u32 place = BITS * j % 16, exponent = (150 - place) << 23;
  return __uint_as_float(u32(code) << place ^ in_register(exponent | FLIPPED << (place + BITS - 1))) -
         (__uint_as_float(exponent) + less);
}

// Integers wrap. A real product is never contracted into a sum by the compiler: the generator decides that.
template <class T> DEV T plus(T a, T b) {
  if constexpr (REAL<T>)
    return a + b;
  else
    return T(u64(a) + u64(b));
}
template <class T> DEV T minus(T a, T b) { return T(u64(a) - u64(b)); }
template <class T> DEV T times(T a, T b) { return T(u64(a) * u64(b)); }
DEV float times(float a, float b) { return __fmul_rn(a, b); }
DEV double times(double a, double b) { return __dmul_rn(a, b); }

template <class T> DEV bool is_negative(T x) {
  if constexpr (NEGATIVES<T>)
    return x < 0;
  else
    return false;
}

template <class T> DEV T magnitude(T x) { return is_negative(x) ? minus(T(0), x) : x; }
template <class T> DEV T sign(T x) { return x > 0 ? T(1) : is_negative(x) ? T(-1) : x == 0 ? T(0) : x; }
template <class T> DEV T invert(T x) { return T(~x); }
DEV bool invert(bool x) { return !x; }
template <class T> DEV bool is_infinite(T x) { return fabs(x) == infinity<T>(); }

template <class T> DEV T larger(T a, T b) { return a > b ? a : b; }
template <class T> DEV T smaller(T a, T b) { return a < b ? a : b; }
DEV float larger(float a, float b) { return max_or_nan(a, b); }
DEV float smaller(float a, float b) { return min_or_nan(a, b); }
DEV double larger(double a, double b) { return a != a || b != b ? a + b : fmax(a, b); }
DEV double smaller(double a, double b) { return a != a || b != b ? a + b : fmin(a, b); }

// C++ leaves a shift by the width or more undefined, and GPUs and hosts do differ there.
template <class T> DEV T shift_left(T a, T count) { return u64(count) < 8 * sizeof(T) ? T(u64(a) << count) : T(0); }
template <class T> DEV T shift_right(T a, T count) {
  return u64(count) < 8 * sizeof(T) ? T(a >> count) : is_negative(a) ? T(-1) : T(0);
}

// What to compare a column with, to learn whether it equals `x`.
DEV Index as_column(i64 x) { return Signed(x) == x ? Index(x) : ~Index(0); }

// ---- Division

template <class T> DEV T quotient(T a, T b) {
  return b == 0 ? T(0) : NEGATIVES<T> && b == T(-1) ? minus(T(0), a) : T(a / b);
}

template <class T> DEV T leftover(T a, T b) {
  if constexpr (REAL<T>)
    return fmod(a, b);
  else
    return b == 0 ? T(0) : minus(a, times(b, quotient(a, b)));
}

// Whether truncating a quotient, which leaves `rest`, has rounded it up.
template <class T> DEV bool rounded_up(T rest, T b) { return rest != 0 && is_negative(rest) != is_negative(b); }

template <class T> DEV T modulo(T a, T b) {
  T rest = leftover(a, b);
  if constexpr (REAL<T>)
    if (rest == 0) return copysign(rest, b);
  return rounded_up(rest, b) ? plus(rest, b) : rest;
}

template <class T> DEV T floordiv(T a, T b) {
  T rest = leftover(a, b);
  if constexpr (REAL<T>)
    return b == 0 ? a / b : copysign(rint((a - rest) / b - T(rounded_up(rest, b))), a / b);
  else
    return minus(quotient(a, b), T(rounded_up(rest, b)));
}

// A power of two that takes a divisor to where its reciprocal is a normal number.
DEV float divisor_scale(float b) { return fabs(b) < 0x1p-100f ? 0x1p32f : fabs(b) > 0x1p100f ? 0x1p-32f : 1.f; }

// a / b from 1 / b, with one correction and no branch. The correction is NaN where an infinity takes part.
DEV float divide(float a, float b, float inverse) {
  float rough = times(a, inverse), rest = fma(-rough, b, a), better = fma(rest, inverse, rough);
  return rest != 0 && better == better ? better : rough;
}

// ---- Functions

template <class T> DEV T power(T base, T exponent) {
  if (is_negative(exponent)) return magnitude(base) != 1 ? T(0) : exponent & 1 ? base : T(1);
  T result = 1;
  for (; exponent; exponent >>= 1, base = times(base, base))
    if (exponent & 1) result = times(result, base);
  return result;
}

DEV double sigmoid(double x) {
  double small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
}

DEV float sigmoid(float x) {
  float small = exp(-fabs(x));
  return times(x < 0 ? small : 1.f, reciprocal_approx(1 + small));
}

// pow(x, 0.5) and pow(x, -0.5) take -inf and -0 as positive, and roots do not.
template <class T> DEV T as_root_base(T x) { return x == -infinity<T>() ? infinity<T>() : x + T(0); }

// ---- Functions whose result is compared or made whole. CUDA's may be a unit off even where the result is a round
// number: its pow(3., 1.) is below 3. These are exact there, and in f32 they are correctly rounded, as the host's are.

// A number with twice the digits of a double: high + low.
struct TwoDoubles {
  double high, low;
};

DEV TwoDoubles times(TwoDoubles a, TwoDoubles b) {
  double product = times(a.high, b.high);
  double rest = fma(a.low, b.high, fma(a.high, b.low, fma(a.high, b.high, -product))), sum = product + rest;
  return {sum, rest - (sum - product)};
}

DEV double precise_pow(double base, double exponent) {
  double rough = pow(base, exponent);
  if (!(fabs(rough) > 0x1p-900 && fabs(rough) < 0x1p900) || base == 1)
    return fabs(base) == 2 && exponent == rint(exponent) && fabs(exponent) < 1075
               ? copysign(ldexp(1., int(exponent)), rough)
               : rough;
  for (; exponent != rint(exponent); exponent *= 2) {
    double root = sqrt(base);
    if (fma(root, root, -base) != 0) return rough;
    base = root;
  }
  if (fabs(exponent) > 1024) return rough;
  TwoDoubles result = {1, 0}, square = {base, 0};
  for (int rest = int(fabs(exponent)); rest; rest >>= 1, square = times(square, square))
    if (rest & 1) result = times(result, square);
  if (exponent >= 0) return result.high;
  double inverse = 1 / result.high;
  return fma(inverse, fma(-inverse, result.low, fma(-inverse, result.high, 1.)), inverse);
}

DEV double precise_exp2(double x) { return x == rint(x) && fabs(x) < 1075 ? ldexp(1., int(x)) : exp2(x); }

DEV double precise_log2(double x) {
  double rough = log2(x), whole = rint(rough);
  return precise_exp2(whole) == x ? whole : rough;
}

DEV double precise_log10(double x) {
  double rough = log10(x), whole = rint(rough);
  return precise_pow(10., whole) == x ? whole : rough;
}

DEV double precise_log(double x) { return log(x); }
DEV double precise_rsqrt(double x) { return 1 / sqrt(x); }

DEV float precise_pow(float base, float exponent) { return float(precise_pow(double(base), double(exponent))); }
DEV float precise_exp2(float x) { return float(precise_exp2(double(x))); }
DEV float precise_log2(float x) { return float(log2(double(x))); }
DEV float precise_log10(float x) { return float(log10(double(x))); }
DEV float precise_log(float x) { return float(log(double(x))); }
DEV float precise_rsqrt(float x) { return __frsqrt_rn(x); }
