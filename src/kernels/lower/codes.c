/* Quantised weights as reals. A conversion from an integer runs at a fraction of the rate of a multiply-add, and with
 * the shifts and the zero point before it would bound a product. So a code is set into the mantissa of a float, and one
 * exact subtraction takes off both the exponent and the zero point. */
#include "kernels/lower/program.h"

#include <math.h>
#include <stdlib.h>

enum { LARGEST_OFFSET = 1 << 10 }; /* keeps the subtraction exact */

/* By whether the code has 8 bits, and whether it is flipped. */
static const char *const conversions[2][2] = {{"code_minus<4, false>($0, $1, $J)", "code_minus<4, true>($0, $1, $J)"},
                                              {"code_minus<8, false>($0, $1, $J)", "code_minus<8, true>($0, $1, $J)"}};

/* An integer as `code + offset`, where the code has so many bits and no sign, and may have its top bit flipped.
 * `code` is 0 for any other. */
typedef struct small {
  df_code code;
  int bits;
  int64_t offset;
  bool flipped;
} small;

static bool fits(small value, df_dtype dtype) {
  int64_t most = value.offset + (1 << value.bits) - 1;
  if (!df_dtype_is_integer(dtype) || llabs(value.offset) > LARGEST_OFFSET) return false;
  if (df_dtype_size(dtype) > 1) return df_dtype_is_signed(dtype) || value.offset >= 0;
  return df_dtype_is_signed(dtype) ? value.offset >= INT8_MIN && most <= INT8_MAX
                                   : value.offset >= 0 && most <= UINT8_MAX;
}

static bool is_small_literal(const df_instruction *it) {
  if (it->kind != DF_CODE_LITERAL) return false;
  if (df_dtype_is_real(it->dtype))
    return fabs(it->number.real) <= LARGEST_OFFSET && it->number.real == rint(it->number.real);
  return it->number.integer >= -LARGEST_OFFSET && it->number.integer <= LARGEST_OFFSET;
}

static small as_small(const df_program *program, df_code code);

static small follow_op(const df_program *program, df_code code) {
  df_instruction it = *df_code_at(program, code);
  const df_instruction *second = df_code_at(program, it.operands[1]);
  int64_t number = second->number.integer;
  if (it.op != DF_OP_CAST && !is_small_literal(second)) return (small){0};
  if (it.op == DF_OP_AND && number >= 0 && number < 16) return (small){code, .bits = 4};
  if (it.op != DF_OP_CAST && it.op != DF_OP_ADD && it.op != DF_OP_SUB && it.op != DF_OP_XOR) return (small){0};
  small value = as_small(program, it.operands[0]);
  if (it.op == DF_OP_XOR)
    return value.code && !value.offset && number == 1 << (value.bits - 1)
               ? (small){value.code, value.bits, 0, !value.flipped}
               : (small){0};
  if (it.op != DF_OP_CAST) value.offset += it.op == DF_OP_ADD ? number : -number;
  return value;
}

/* The depth of this recursion is within the limit on a group's instructions. */
static small as_small(const df_program *program, df_code code) {
  df_dtype dtype = df_code_at(program, code)->dtype;
  if (!df_dtype_is_integer(dtype)) return (small){0};
  small value = df_code_at(program, code)->kind == DF_CODE_COMPUTE ? follow_op(program, code) : (small){0};
  if (value.code && fits(value, dtype)) return value;
  if (dtype == DF_I8) return (small){code, 8, INT8_MIN, true};
  return (small){dtype == DF_U8 ? code : 0, .bits = 8};
}

static df_code conversion(df_program *program, const char *text, df_code code, df_code less) {
  df_instruction it = {
      .kind = DF_CODE_COMPUTE, .op = DF_OP_TEXT, .text = text, .dtype = DF_F32, .operands = {code, less}};
  return df_program_add(program, it);
}

static df_code as_real(df_program *program, small value) {
  df_code less = df_program_literal(program, DF_F32, (df_number){.real = (double)-value.offset});
  return conversion(program, conversions[value.bits == 8][value.flipped], value.code, less);
}

bool df_is_decoded(const df_instruction *it) {
  bool converts = false;
  for (int i = 0; i < 4; i++) converts |= it->text == conversions[i / 2][i % 2];
  return converts;
}

/* Whether it is one of those with nothing but a literal taken off. */
static bool is_plain_conversion(const df_program *program, const df_instruction *it) {
  return df_is_decoded(it) && is_small_literal(df_code_at(program, it->operands[1]));
}

static df_code difference(df_program *program, df_code value, df_code zero_point) {
  df_instruction first = *df_code_at(program, value), second = *df_code_at(program, zero_point);
  if (!is_plain_conversion(program, &first) || (!is_small_literal(&second) && !is_plain_conversion(program, &second)))
    return 0;
  if (df_code_at(program, first.operands[1])->number.real != 0)
    zero_point = df_program_compute(program, DF_OP_ADD, DF_F32, zero_point, first.operands[1], 0);
  return conversion(program, first.text, first.operands[0], zero_point);
}

df_code df_program_decode(df_program *program, const df_instruction *it) {
  if (it->kind != DF_CODE_COMPUTE || it->dtype != DF_F32) return 0;
  if (it->op == DF_OP_SUB) return difference(program, it->operands[0], it->operands[1]);
  if (it->op != DF_OP_CAST) return 0;
  small value = as_small(program, it->operands[0]);
  if (value.code) return as_real(program, value);
  df_instruction integer = *df_code_at(program, it->operands[0]);
  if (integer.kind != DF_CODE_COMPUTE || integer.op != DF_OP_SUB || integer.dtype != DF_I32) return 0;
  small zero_point = as_small(program, integer.operands[1]);
  value = as_small(program, integer.operands[0]);
  if (!value.code || !zero_point.code) return 0;
  df_code real = as_real(program, value);
  return difference(program, real, as_real(program, zero_point));
}
