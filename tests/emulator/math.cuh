// CUDA's mathematical functions, from the host's. The host rounds nearly all of them correctly. CUDA promises that only
// of arithmetic, sqrt and the like, and lets the others be a unit or more off: its pow(3., 1.) is below 3. So those are
// off here too, towards 0, and code that truncates or compares them fails as it might on a GPU.

DEV float __fmul_rn(float a, float b) { return a * b; }
DEV double __dmul_rn(double a, double b) { return a * b; }
DEV float __frsqrt_rn(float x) { return (float)(1 / __builtin_sqrt((double)x)); }

namespace emulated_math {

// The next number towards 0. The results that CUDA specifies are spared, and so are subnormal ones.
template <class Bits, class T> DEV T nearer_zero(T x, T least_normal) {
  T size = x < 0 ? -x : x;
  bool spared = !(size > least_normal) || size == 1 || __builtin_isinf(x);
  return spared ? x : __builtin_bit_cast(T, Bits(__builtin_bit_cast(Bits, x) - 1));
}
DEV double inexact(double x) { return nearer_zero<u64>(x, __DBL_MIN__); }

// The nearest float on the side of 0 that is not x itself, so the error is at most one unit.
DEV float inexact_float(double x) {
  return __builtin_fabs(float(x)) < __builtin_fabs(x) ? float(x) : nearer_zero<u32>(float(x), __FLT_MIN__);
}

// clang-format off
#define EXACT(name) \
  DEV float name(float x) { return __builtin_##name##f(x); } \
  DEV double name(double x) { return __builtin_##name(x); }
#define INEXACT(name) \
  DEV float name(float x) { return inexact_float(__builtin_##name(x)); } \
  DEV double name(double x) { return inexact(__builtin_##name(x)); }
EXACT(fabs) EXACT(floor) EXACT(ceil) EXACT(rint) EXACT(trunc) EXACT(sqrt)
INEXACT(exp) INEXACT(exp2) INEXACT(expm1) INEXACT(log) INEXACT(log2) INEXACT(log10) INEXACT(log1p)
INEXACT(erf) INEXACT(erfc) INEXACT(sin) INEXACT(cos) INEXACT(tan) INEXACT(asin) INEXACT(acos) INEXACT(atan)
INEXACT(sinh) INEXACT(cosh) INEXACT(tanh) INEXACT(asinh) INEXACT(acosh) INEXACT(atanh)
#undef EXACT
#undef INEXACT

DEV float rsqrt(float x) { return inexact_float(1 / sqrt(double(x))); }
// clang-format on
DEV double rsqrt(double x) { return inexact(1 / sqrt(x)); }
DEV float pow(float a, float b) { return inexact_float(__builtin_pow(a, b)); }
DEV double pow(double a, double b) { return inexact(__builtin_pow(a, b)); }
DEV float fmod(float a, float b) { return __builtin_fmodf(a, b); }
DEV double fmod(double a, double b) { return __builtin_fmod(a, b); }
DEV float copysign(float a, float b) { return __builtin_copysignf(a, b); }
DEV double copysign(double a, double b) { return __builtin_copysign(a, b); }
DEV double ldexp(double x, int exponent) { return __builtin_ldexp(x, exponent); }
DEV float fma(float a, float b, float c) { return __builtin_fmaf(a, b, c); }
DEV double fma(double a, double b, double c) { return __builtin_fma(a, b, c); }

// Unlike the host's, these put -0 below 0.
template <class T> DEV T fmax(T a, T b) { return a > b || b != b || (a == b && __builtin_signbit(b)) ? a : b; }
template <class T> DEV T fmin(T a, T b) { return -fmax(-a, -b); }
DEV float fmaxf(float a, float b) { return fmax(a, b); }
DEV float fminf(float a, float b) { return fmin(a, b); }

// The approximate instructions flush subnormal numbers, and are exact only for powers of two.
DEV float flushed(float x) { return fabs(x) < __FLT_MIN__ ? copysign(0.f, x) : x; }
DEV float approximate(double x) { return flushed(__builtin_bit_cast(u64, x) << 12 ? inexact_float(x) : float(x)); }

} // namespace emulated_math
using namespace emulated_math;

DEV float exp2_approx(float x) { return approximate(__builtin_exp2(flushed(x))); }
DEV float reciprocal_approx(float x) { return approximate(1. / flushed(x)); }

DEV float max_or_nan(float a, float b) { return a != a || b != b ? a + b : fmax(a, b); }
DEV float min_or_nan(float a, float b) { return -max_or_nan(-a, -b); }
