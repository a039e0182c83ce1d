/* The table of elementwise ops. One row gives an op its name, its types, its CUDA text and its meaning.
 *
 * In the CUDA columns $0, $1 and $2 are the operands; a function is CUDA's own or one of device/math.cuh. The meaning
 * is a C expression over a, b and c: doubles for real operands, and for the others uint64_t, extended from their type,
 * with `is_signed` beside them. Results are then rounded or wrapped to the node's type. */
#pragma once

#include "base/dtype.h"

enum {
  DF_TAKES_BOOLS = 1,
  DF_TAKES_INTEGERS = 2,
  DF_TAKES_REALS = 4,
  DF_GIVES_BOOL = 8,
  DF_STEPWISE = 16, /* the last bit of an operand can change the result by any amount */
  DF_COSTLY = 32,   /* takes many instructions, which counts against computing it twice */
  DF_SLOW = 64,     /* a costly one that also reduces its range in software */
  DF_EDGED = 128,   /* gives NaN just past the end of its domain */

  DF_ON_BITS = DF_TAKES_BOOLS | DF_TAKES_INTEGERS,
  DF_ON_NUMBERS = DF_TAKES_INTEGERS | DF_TAKES_REALS,
  DF_ON_ALL = DF_TAKES_BOOLS | DF_ON_NUMBERS,
  DF_FUNCTION = DF_TAKES_REALS | DF_COSTLY,
  DF_PARTIAL = DF_FUNCTION | DF_EDGED,
  DF_ROUNDING = DF_ON_NUMBERS | DF_STEPWISE,
  DF_TEST = DF_ON_ALL | DF_GIVES_BOOL | DF_STEPWISE,
};

/* clang-format off */
/*   id        name        arity  traits                   CUDA for reals       meaning           CUDA for integers   meaning */
#define DF_OPS(OP) \
  OP(CAST,     "cast",     1, DF_ON_ALL,                   NULL,                a,                NULL,               a) \
  OP(WHERE,    "where",    3, DF_ON_ALL,                   "$0 ? $1 : $2",      a != 0 ? b : c,   "$0 ? $1 : $2",     a ? b : c) \
  OP(NEG,      "neg",      1, DF_ON_NUMBERS,               "-$0",               -a,               "minus({}, $0)",    0 - a) \
  OP(ABS,      "abs",      1, DF_ON_NUMBERS,               "fabs($0)",          fabs(a),          "magnitude($0)",    less(a, 0, is_signed) ? 0 - a : a) \
  OP(SIGN,     "sign",     1, DF_ROUNDING,                 "sign($0)",          real_sign(a),     "sign($0)",         less(a, 0, is_signed) ? UINT64_MAX : a != 0) \
  OP(FLOOR,    "floor",    1, DF_ROUNDING,                 "floor($0)",         floor(a),         "$0",               a) \
  OP(CEIL,     "ceil",     1, DF_ROUNDING,                 "ceil($0)",          ceil(a),          "$0",               a) \
  OP(ROUND,    "round",    1, DF_ROUNDING,                 "rint($0)",          rint(a),          "$0",               a) \
  OP(TRUNC,    "trunc",    1, DF_ROUNDING,                 "trunc($0)",         trunc(a),         "$0",               a) \
  OP(EXP,      "exp",      1, DF_FUNCTION,                 "exp($0)",           exp(a),           NULL,               0) \
  OP(EXP2,     "exp2",     1, DF_FUNCTION,                 "exp2($0)",          exp2(a),          NULL,               0) \
  OP(EXPM1,    "expm1",    1, DF_FUNCTION,                 "expm1($0)",         expm1(a),         NULL,               0) \
  OP(LOG,      "log",      1, DF_PARTIAL,                  "log($0)",           log(a),           NULL,               0) \
  OP(LOG2,     "log2",     1, DF_PARTIAL,                  "log2($0)",          log2(a),          NULL,               0) \
  OP(LOG10,    "log10",    1, DF_PARTIAL,                  "log10($0)",         log10(a),         NULL,               0) \
  OP(LOG1P,    "log1p",    1, DF_PARTIAL,                  "log1p($0)",         log1p(a),         NULL,               0) \
  OP(SQRT,     "sqrt",     1, DF_PARTIAL,                  "sqrt($0)",          sqrt(a),          NULL,               0) \
  OP(RSQRT,    "rsqrt",    1, DF_PARTIAL,                  "rsqrt($0)",         1 / sqrt(a),      NULL,               0) \
  OP(SIN,      "sin",      1, DF_FUNCTION | DF_SLOW,       "sin($0)",           sin(a),           NULL,               0) \
  OP(COS,      "cos",      1, DF_FUNCTION | DF_SLOW,       "cos($0)",           cos(a),           NULL,               0) \
  OP(TAN,      "tan",      1, DF_FUNCTION | DF_SLOW,       "tan($0)",            tan(a),           NULL,               0) \
  OP(ASIN,     "asin",     1, DF_PARTIAL,                  "asin($0)",           asin(a),          NULL,               0) \
  OP(ACOS,     "acos",     1, DF_PARTIAL,                  "acos($0)",           acos(a),          NULL,               0) \
  OP(ATAN,     "atan",     1, DF_FUNCTION,                 "atan($0)",           atan(a),          NULL,               0) \
  OP(SINH,     "sinh",     1, DF_FUNCTION,                 "sinh($0)",           sinh(a),          NULL,               0) \
  OP(COSH,     "cosh",     1, DF_FUNCTION,                 "cosh($0)",           cosh(a),          NULL,               0) \
  OP(ASINH,    "asinh",    1, DF_FUNCTION,                 "asinh($0)",          asinh(a),         NULL,               0) \
  OP(ACOSH,    "acosh",    1, DF_PARTIAL,                  "acosh($0)",          acosh(a),         NULL,               0) \
  OP(ATANH,    "atanh",    1, DF_PARTIAL,                  "atanh($0)",          atanh(a),         NULL,               0) \
  OP(TANH,     "tanh",     1, DF_FUNCTION,                 "tanh($0)",          tanh(a),          NULL,               0) \
  OP(SIGMOID,  "sigmoid",  1, DF_FUNCTION,                 "sigmoid($0)",       real_sigmoid(a),  NULL,               0) \
  OP(ERF,      "erf",      1, DF_FUNCTION,                 "erf($0)",           erf(a),           NULL,               0) \
  OP(ERFC,     "erfc",     1, DF_FUNCTION,                 "erfc($0)",          erfc(a),          NULL,               0) \
  OP(ISNAN,    "isnan",    1, DF_TEST,                     "$0 != $0",          isnan(a) != 0,    "false",            0) \
  OP(ISINF,    "isinf",    1, DF_TEST,                     "is_infinite($0)",   isinf(a) != 0,    "false",            0) \
  OP(NOT,      "not",      1, DF_ON_BITS,                  NULL,                0,                "invert($0)",       ~a) \
  OP(ADD,      "add",      2, DF_ON_NUMBERS,               "$0 + $1",           a + b,            "plus($0, $1)",     a + b) \
  OP(SUB,      "sub",      2, DF_ON_NUMBERS,               "$0 - $1",           a - b,            "minus($0, $1)",    a - b) \
  OP(MUL,      "mul",      2, DF_ON_NUMBERS,               "times($0, $1)",     a * b,            "times($0, $1)",    a * b) \
  OP(DIV,      "div",      2, DF_ON_NUMBERS | DF_COSTLY,   "$0 / $1",           a / b,            "quotient($0, $1)", quotient(a, b, is_signed)) \
  OP(FLOORDIV, "floordiv", 2, DF_ROUNDING | DF_COSTLY,     "floordiv($0, $1)",  real_floordiv(a, b), "floordiv($0, $1)", floordiv(a, b, is_signed)) \
  OP(FMOD,     "fmod",     2, DF_ROUNDING | DF_COSTLY,     "fmod($0, $1)",      fmod(a, b),       "leftover($0, $1)", b ? a - b * quotient(a, b, is_signed) : 0) \
  OP(MOD,      "mod",      2, DF_ROUNDING | DF_COSTLY,     "modulo($0, $1)",    real_mod(a, b),   "modulo($0, $1)",   b ? a - b * floordiv(a, b, is_signed) : 0) \
  OP(POW,      "pow",      2, DF_ON_NUMBERS | DF_PARTIAL | DF_SLOW, "pow($0, $1)", pow(a, b),        "power($0, $1)",    power(a, b, is_signed)) \
  OP(MIN,      "min",      2, DF_ON_ALL,                   "smaller($0, $1)",   -real_max(-a, -b), "smaller($0, $1)", less(a, b, is_signed) ? a : b) \
  OP(MAX,      "max",      2, DF_ON_ALL,                   "larger($0, $1)",    real_max(a, b),   "larger($0, $1)",   less(a, b, is_signed) ? b : a) \
  OP(AND,      "and",      2, DF_ON_BITS,                  NULL,                0,                "$0 & $1",          a & b) \
  OP(OR,       "or",       2, DF_ON_BITS,                  NULL,                0,                "$0 | $1",          a | b) \
  OP(XOR,      "xor",      2, DF_ON_BITS,                  NULL,                0,                "$0 ^ $1",          a ^ b) \
  OP(SHL,      "shl",      2, DF_TAKES_INTEGERS,           NULL,                0,                "shift_left($0, $1)",  b < 64 ? a << b : 0) \
  OP(SHR,      "shr",      2, DF_TAKES_INTEGERS,           NULL,                0,                "shift_right($0, $1)", shift_right(a, b, is_signed)) \
  OP(EQ,       "eq",       2, DF_TEST,                     "$0 == $1",          a == b,           "$0 == $1",         a == b) \
  OP(NE,       "ne",       2, DF_TEST,                     "$0 != $1",          a != b,           "$0 != $1",         a != b) \
  OP(LT,       "lt",       2, DF_TEST,                     "$0 < $1",           a < b,            "$0 < $1",          less(a, b, is_signed)) \
  OP(LE,       "le",       2, DF_TEST,                     "$0 <= $1",          a <= b,           "$0 <= $1",         !less(b, a, is_signed)) \
  OP(GT,       "gt",       2, DF_TEST,                     "$0 > $1",           a > b,            "$0 > $1",          less(b, a, is_signed)) \
  OP(GE,       "ge",       2, DF_TEST,                     "$0 >= $1",          a >= b,           "$0 >= $1",         !less(a, b, is_signed))
/* clang-format on */

/* What the rows leave unsaid:
 * - Operands have one type, but for the bool that `where` takes first. `cast` gives the type of its node.
 * - `cast` from a real to an integer truncates and saturates, and gives 0 for NaN; to 8 or 16 bits it goes through i32
 *   and then wraps. To bool it is `!= 0`. To a half type it goes through f32.
 * - Integers wrap. `div` and `fmod` truncate; `floordiv` and `mod` round as Python does. All four give 0 for an integer
 *   divisor of 0. An integer to a negative power is 0, unless it is 1 or -1. The sign of NaN is NaN.
 * - A shift by the width or more, or by a negative count, shifts every bit out. `shr` keeps the sign. */

#define DF_OP_ID(id, ...) DF_OP_##id,
typedef enum df_op { DF_OPS(DF_OP_ID) DF_OP_COUNT } df_op;

typedef struct df_op_info {
  const char *name;
  int arity;
  unsigned traits;
  const char *cuda_real, *cuda_integer;
} df_op_info;

/* After the rows comes one for any op that brings its own CUDA text, which has only traits. */
#define DF_OP_HOST DF_OP_COUNT
extern const df_op_info df_ops[DF_OP_COUNT + 1];

/* One element of the result. `operand_type` is that of the last operand. A half result is rounded to f32 only, except
 * by `cast`. */
df_number df_op_apply(df_op op, df_dtype operand_type, df_dtype result_type, const df_number *operands);

/* The same for `count` elements, with an array for each operand. */
void df_op_apply_each(df_op op, df_dtype operand_type, df_dtype result_type, int count,
                      const df_number *const *operands, df_number *results);
