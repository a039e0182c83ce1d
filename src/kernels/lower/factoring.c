/* Takes common factors out of a product's sums. The reciprocal root of a norm is the same in all terms, and without it
 * they need not wait for the norm, so the product takes one pass. The scale of quantised weights is the same in the
 * terms of a jammed column. */
#include "kernels/lower/program.h"

typedef struct factoring {
  const df_program *old;
  df_program *new;
  df_code *copies;
  df_code factor; /* old: that has been taken out of the present term */
  bool divides;   /* by it */
  bool is_rough;  /* the term had only the digits and the range of f16, so f32 has both to spare */
} factoring;

static df_code apply(const factoring *f, df_op op, df_code a, df_code b) {
  return a && b ? df_program_compute(f->new, op, DF_F32, a, b, 0) : 0;
}

/* Anything else, such as a sum, might be all that keeps the terms from overflowing. */
static bool is_root(const df_program *program, df_code code) {
  const df_instruction *it = df_code_at(program, code);
  if (df_computes(it, DF_OP_CAST)) it = df_code_at(program, it->operands[0]);
  if (df_computes(it, DF_OP_DIV) && df_code_at(program, it->operands[0])->kind == DF_CODE_LITERAL)
    it = df_code_at(program, it->operands[1]);
  return df_computes(it, DF_OP_RSQRT) || df_computes(it, DF_OP_SQRT);
}

/* A term without the one value of its row that it depends on; or 0. The depth of this recursion is within the limit on
 * a group's instructions. */
static df_code without_norm(factoring *f, df_code code) {
  const df_instruction *it = df_code_at(f->old, code);
  if (it->kind != DF_CODE_COMPUTE || !df_is_single(it) || !(it->varies & DF_BY_COLUMN)) return 0;
  f->is_rough |= it->dtype == DF_F16;
  int side = df_code_at(f->old, it->operands[0])->depth ? 0 : 1;
  df_code normed = it->operands[side], other = it->operands[!side];
  if (it->op == DF_OP_CAST) return without_norm(f, it->operands[0]);
  if (it->op == DF_OP_ADD) {
    df_code first = without_norm(f, it->operands[0]);
    return apply(f, DF_OP_ADD, first, without_norm(f, it->operands[1]));
  }
  bool divides = it->op == DF_OP_DIV && side == 1;
  if ((it->op != DF_OP_MUL && !divides) || df_code_at(f->old, other)->depth || !df_code_at(f->old, normed)->depth)
    return 0;
  if (df_code_at(f->old, normed)->varies & DF_BY_COLUMN)
    return divides ? 0 : apply(f, DF_OP_MUL, without_norm(f, normed), f->copies[other]);
  if (!is_root(f->old, normed) || (f->factor && (f->factor != normed || f->divides != divides))) return 0;
  f->factor = normed;
  f->divides = divides;
  return f->copies[other];
}

/* In the new program: a sum of terms x * (code * scale) without that scale, if all have the same; else 0. */
static df_code without_scale(const factoring *f, df_code code, df_code *scale) {
  df_instruction it = *df_code_at(f->new, code), weight = *df_code_at(f->new, it.operands[1]);
  if (df_computes(&it, DF_OP_ADD)) {
    df_code first = without_scale(f, it.operands[0], scale);
    return apply(f, DF_OP_ADD, first, without_scale(f, it.operands[1], scale));
  }
  if (!df_computes(&it, DF_OP_MUL) || !df_computes(&weight, DF_OP_MUL) || (*scale && *scale != weight.operands[1]))
    return 0;
  const df_instruction *whole = df_code_at(f->new, weight.operands[0]);
  if (df_computes(whole, DF_OP_SUB)) whole = df_code_at(f->new, whole->operands[0]);
  if (!df_computes(whole, DF_OP_CAST) || !df_dtype_is_integer(df_code_at(f->new, whole->operands[0])->dtype)) return 0;
  *scale = weight.operands[1];
  return apply(f, DF_OP_MUL, it.operands[0], weight.operands[0]);
}

static df_code copy_sum(factoring *f, const df_instruction *old) {
  df_instruction sum = df_instruction_copy(old, f->copies);
  f->factor = 0;
  f->is_rough = false;
  df_code plain = old->depth > 1 ? without_norm(f, old->operands[0]) : 0, scale = 0;
  if (!f->is_rough) plain = 0;
  if (plain) sum.operands[0] = plain;
  df_code codes =
      df_computes(df_code_at(f->new, sum.operands[0]), DF_OP_ADD) ? without_scale(f, sum.operands[0], &scale) : 0;
  if (codes) sum.operands[0] = apply(f, DF_OP_MUL, codes, scale);
  df_code total = df_program_add(f->new, sum);
  return plain ? apply(f, f->divides ? DF_OP_DIV : DF_OP_MUL, total, f->copies[f->factor]) : total;
}

df_program df_program_factor(const df_program *program) {
  df_program factored = {.arena = program->arena, .multiplies = true};
  factoring f = {program, &factored, .copies = DF_NEW(program->arena, df_code, program->code.count)};
  for (df_code code = 1; code < program->code.count && !df_failed(program->arena->env); code++) {
    const df_instruction *it = df_code_at(program, code);
    bool sums = it->kind == DF_CODE_REDUCE && it->op == DF_SUM && it->dtype == DF_F32;
    f.copies[code] = sums ? copy_sum(&f, it) : df_program_add(&factored, df_instruction_copy(it, f.copies));
  }
  if (df_failed(program->arena->env)) return factored;
  factored.rows = f.copies[program->rows];
  factored.columns = f.copies[program->columns];
  return factored;
}
