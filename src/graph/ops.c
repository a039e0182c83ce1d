/* The table of elementwise ops as data, and the meaning of each on the host. */
#include "graph/ops.h"

#include <math.h>

#define INFO(id, name, arity, traits, cuda_real, real, cuda_integer, integer)                                          \
  {name, arity, traits, cuda_real, cuda_integer},
const df_op_info df_ops[DF_OP_COUNT + 1] = {[DF_OP_HOST] = {.traits = DF_FUNCTION | DF_EDGED}, [0] = DF_OPS(INFO)};

static double real_sign(double a) { return isnan(a) ? a : (a > 0) - (a < 0); }

static double real_sigmoid(double a) { return a < 0 ? exp(a) / (1 + exp(a)) : 1 / (1 + exp(-a)); }

static double real_mod(double a, double b) {
  double rest = fmod(a, b);
  if (rest == 0) return copysign(0, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}

/* As on a GPU, -0 is below 0. */
static double real_max(double a, double b) { return a > b || isnan(a) || (a == b && signbit(b)) ? a : b; }

/* From the exact remainder, since a rounded quotient can land on the next integer. */
static double real_floordiv(double a, double b) {
  if (b == 0) return a / b;
  double rest = fmod(a, b);
  return copysign(rint((a - rest) / b) - (rest != 0 && (rest < 0) != (b < 0)), a / b);
}

static bool less(uint64_t a, uint64_t b, bool is_signed) { return is_signed ? (int64_t)a < (int64_t)b : a < b; }

static uint64_t quotient(uint64_t a, uint64_t b, bool is_signed) {
  if (b == 0) return 0;
  if (!is_signed) return a / b;
  return b == UINT64_MAX ? 0 - a : (uint64_t)((int64_t)a / (int64_t)b);
}

static uint64_t floordiv(uint64_t a, uint64_t b, bool is_signed) {
  uint64_t truncated = quotient(a, b, is_signed);
  return truncated - (b != 0 && truncated * b != a && less(a ^ b, 0, is_signed));
}

static uint64_t shift_right(uint64_t a, uint64_t b, bool is_signed) {
  uint64_t signs = less(a, 0, is_signed) ? UINT64_MAX : 0;
  return b < 64 ? ((a ^ signs) >> b) ^ signs : signs;
}

static uint64_t power(uint64_t a, uint64_t b, bool is_signed) {
  if (less(b, 0, is_signed) && a != 1 && a != UINT64_MAX) return 0;
  uint64_t result = 1;
  for (; b; b >>= 1, a *= a)
    if (b & 1) result *= a;
  return result;
}

/* The loop is inside each case, so that the reference evaluator does not choose a case for every element. */
#define REAL_CASE(id, name, arity, traits, cuda_real, meaning, cuda_integer, integer)                                  \
  case DF_OP_##id:                                                                                                     \
    for (int i = 0; i < count; i++) {                                                                                  \
      __attribute__((unused)) double a = first[i].real, b = second[i].real, c = last[i].real;                          \
      results[i].real = (meaning);                                                                                     \
    }                                                                                                                  \
    break;
static void apply_real(df_op op, int count, const df_number *first, const df_number *second, const df_number *last,
                       df_number *results) {
  switch (op) {
    DF_OPS(REAL_CASE) /* NOLINT(bugprone-branch-clone) */
  default: break;
  }
}

#define INTEGER_CASE(id, name, arity, traits, cuda_real, real, cuda_integer, integer)                                  \
  case DF_OP_##id: return (integer);
static uint64_t apply_integer(df_op op, uint64_t a, uint64_t b, uint64_t c, bool is_signed) {
  switch (op) {
    DF_OPS(INTEGER_CASE) /* NOLINT(bugprone-branch-clone) */
  default: return 0;
  }
}

static df_number wrapped(df_dtype dtype, uint64_t bits) {
  switch (dtype) {
  case DF_BOOL: return (df_number){.integer = (int64_t)(bits & 1)};
  case DF_I8: return (df_number){.integer = (int8_t)bits};
  case DF_I16: return (df_number){.integer = (int16_t)bits};
  case DF_I32: return (df_number){.integer = (int32_t)bits};
  case DF_U8: return (df_number){.integer = (uint8_t)bits};
  case DF_U16: return (df_number){.integer = (uint16_t)bits};
  case DF_U32: return (df_number){.integer = (uint32_t)bits};
  default: return (df_number){.integer = (int64_t)bits};
  }
}

static uint64_t saturated(df_dtype dtype, double real) {
  if (isnan(real)) return 0;
  if (dtype == DF_U64) return real <= 0 ? 0 : real >= 0x1p64 ? UINT64_MAX : (uint64_t)real;
  if (dtype == DF_I64) return (uint64_t)(real <= -0x1p63 ? INT64_MIN : real >= 0x1p63 ? INT64_MAX : (int64_t)real);
  if (dtype == DF_U32) return (uint64_t)fmin(fmax(real, 0), UINT32_MAX);
  return (uint64_t)(int64_t)fmin(fmax(real, INT32_MIN), INT32_MAX);
}

static df_number cast(df_dtype from, df_dtype to, df_number x) {
  bool real = df_dtype_is_real(from);
  if (to == DF_BOOL) return (df_number){.integer = real ? x.real != 0 : x.integer != 0};
  if (!df_dtype_is_real(to)) return wrapped(to, real ? saturated(to, x.real) : (uint64_t)x.integer);
  if (to == DF_F64)
    return real ? x : (df_number){.real = from == DF_U64 ? (double)(uint64_t)x.integer : (double)x.integer};
  df_number single = {.real = real ? (float)x.real : from == DF_U64 ? (float)(uint64_t)x.integer : (float)x.integer};
  if (to == DF_F32) return single;
  uint16_t half;
  df_number_store(to, &half, single);
  return df_number_load(to, &half);
}

void df_op_apply_each(df_op op, df_dtype operand_type, df_dtype result_type, int count,
                      const df_number *const *operands, df_number *results) {
  const df_number *first = operands[0], *second = operands[df_ops[op].arity > 1],
                  *last = operands[df_ops[op].arity - 1];
  if (op == DF_OP_CAST) {
    for (int i = 0; i < count; i++) results[i] = cast(operand_type, result_type, first[i]);
  } else if (op == DF_OP_WHERE) {
    for (int i = 0; i < count; i++) results[i] = operands[first[i].integer ? 1 : 2][i];
  } else if (!df_dtype_is_real(operand_type)) {
    for (int i = 0; i < count; i++)
      results[i] = wrapped(result_type, apply_integer(op, (uint64_t)first[i].integer, (uint64_t)second[i].integer,
                                                      (uint64_t)last[i].integer, df_dtype_is_signed(operand_type)));
  } else {
    apply_real(op, count, first, second, last, results);
    for (int i = 0; result_type == DF_BOOL && i < count; i++) results[i].integer = results[i].real != 0;
    for (int i = 0; result_type != DF_BOOL && result_type != DF_F64 && i < count; i++)
      results[i].real = (float)results[i].real;
  }
}

df_number df_op_apply(df_op op, df_dtype operand_type, df_dtype result_type, const df_number *operands) {
  int arity = df_ops[op].arity;
  df_number result;
  df_op_apply_each(op, operand_type, result_type, 1,
                   (const df_number *[]){operands, operands + (arity > 1), operands + arity - 1}, &result);
  return result;
}
