/* Cheaper forms of scalar code. Arithmetic, not memory, bounds a half-precision kernel that is lowered naively.
 *
 * A pass backwards finds how accurate each value has to be, from where it ends up. A pass forwards then copies what is
 * used, trying each rule on the f32 arithmetic. An instruction has one form for all its uses, so a value has the same
 * bits at each. Work that is the same along a row stays exact, since the schedules do it only once. */
#include "kernels/lower/program.h"

#include <math.h>

typedef enum accuracy {
  UNUSED,
  HALF,   /* it is rounded to a half type before anyone sees it */
  SINGLE, /* a few units in the last place of f32 */
  EXACT,  /* a comparison, a rounding or the like turns its last bit into any error */
} accuracy;

typedef struct fact {
  accuracy needed;
  int uses;
  const df_instruction *last_user;
  df_code copy;
} fact;

typedef struct rewriter {
  const df_program *old;
  df_program *new;
  fact *facts;
} rewriter;

static const double LOG2_E = 1.4426950408889634;

/* Functions that give NaN just beside arguments such as 1 - x / x, which a rough quotient misses. Those that lowering
 * gave a text of their own are among them. */
static bool has_edge(const df_instruction *it) {
  return it->kind == DF_CODE_COMPUTE && (it->op == DF_OP_TEXT || df_ops[it->op].traits & DF_EDGED);
}

static accuracy needed_of_operands(const df_instruction *user, accuracy needed) {
  bool is_cast = df_computes(user, DF_OP_CAST);
  bool rounds = (is_cast && needed != EXACT) || user->kind == DF_CODE_STORE || user->kind == DF_CODE_GIVE;
  if (df_dtype_is_half(user->dtype) && rounds) return HALF;
  if (!df_dtype_is_real(user->dtype)) return EXACT;
  if (user->kind == DF_CODE_COMPUTE && df_ops[user->op].traits & DF_STEPWISE) return EXACT;
  if (needed == HALF && user->varies & DF_BY_COLUMN && has_edge(user)) return SINGLE;
  return df_is_effect(user) ? SINGLE : needed;
}

static void find_needs(const df_program *program, fact *facts) {
  facts[program->rows].needed = facts[program->columns].needed = EXACT;
  for (int i = program->code.count - 1; i > 0; i--) {
    const df_instruction *user = &program->code.items[i];
    if (df_is_effect(user)) facts[i].needed = SINGLE;
    for (int k = 0; facts[i].needed && k < DF_COUNT(user->operands); k++) {
      fact *operand = &facts[user->operands[k]];
      accuracy needed = needed_of_operands(user, facts[i].needed);
      if (needed > operand->needed) operand->needed = needed;
      operand->uses++;
      if (!operand->last_user) operand->last_user = user;
    }
  }
}

/* ---- Building and matching f32 code */

static df_code real(df_program *program, double value) {
  return df_program_literal(program, DF_F32, (df_number){.real = (float)value});
}

static df_code apply(df_program *program, df_op op, df_code a, df_code b) {
  return df_program_compute(program, op, DF_F32, a, b, 0);
}

static df_code call(df_program *program, const char *text, df_code a, df_code b, df_code c) {
  return df_program_add(
      program, (df_instruction){
                   .kind = DF_CODE_COMPUTE, .op = DF_OP_TEXT, .text = text, .dtype = DF_F32, .operands = {a, b, c}});
}

static bool is_op(const df_program *program, df_code code, df_op op) {
  return df_computes(df_code_at(program, code), op);
}

static bool is_literal(const df_program *program, df_code code, double *value) {
  *value = df_code_at(program, code)->number.real;
  return df_code_at(program, code)->kind == DF_CODE_LITERAL;
}

/* Far enough from f32's ends that a product with it overflows or vanishes no sooner than matters. */
static bool is_moderate(double value) { return fabs(value) > 0x1p-30 && fabs(value) < 0x1p30; }

/* factor * x, in one product where x is one with a literal already. Only for HALF: it changes the rounding. */
static df_code scaled(df_program *program, df_code x, double factor) {
  for (int side = 0; side < 2 && is_op(program, x, DF_OP_MUL); side++) {
    const df_code *operands = df_code_at(program, x)->operands;
    double inner;
    if (is_literal(program, operands[side], &inner) && is_moderate(inner))
      return apply(program, DF_OP_MUL, operands[!side], real(program, inner * factor));
  }
  return apply(program, DF_OP_MUL, x, real(program, factor));
}

/* The reciprocal flushes subnormals, which bf16 has too, so it is taken of a number that is 2^16 times smaller. */
static df_code fast_sigmoid(df_program *program, df_code x, double factor) {
  const df_code *product = df_code_at(program, scaled(program, x, -factor * LOG2_E))->operands;
  df_code left = product[0], right = product[1], small = real(program, 0x1p-16);
  df_code exponent = call(program, "fma($0, $1, $2)", left, right, real(program, -16));
  df_code total = apply(program, DF_OP_ADD, small, call(program, "exp2_approx($0)", exponent, 0, 0));
  return apply(program, DF_OP_MUL, call(program, "reciprocal_approx($0)", total, 0, 0), small);
}

/* ---- The rules. Each is given an old instruction and the copies of its operands, and returns 0 to decline. */

typedef df_code rule(const rewriter *r, const df_instruction *old, const df_code *operands, accuracy needed);

/* Whether `sum` adds up exp(x - max(x)), in which one term is 1 and none is more. */
static bool is_softmax_sum(const df_program *program, const df_instruction *sum) {
  if (sum->kind != DF_CODE_REDUCE || sum->op != DF_SUM || !is_op(program, sum->operands[0], DF_OP_EXP)) return false;
  df_code exponent = df_code_at(program, sum->operands[0])->operands[0];
  if (!is_op(program, exponent, DF_OP_SUB)) return false;
  const df_code *difference = df_code_at(program, exponent)->operands;
  const df_instruction *largest = df_code_at(program, difference[1]);
  return largest->kind == DF_CODE_REDUCE && largest->op == DF_MAX && largest->operands[0] == difference[0] &&
         sum->operands[1] == largest->operands[1];
}

/* Beside the term that is 1, a term that is flushed, or a little off for being far below it, does not show. */
static df_code summed_exponential(const rewriter *r, const df_instruction *old, const df_code *operands,
                                  accuracy needed) {
  (void)needed;
  const fact *power = &r->facts[old - r->old->code.items];
  if (old->op != DF_OP_EXP || old->used_widely || power->uses > 1 || !is_softmax_sum(r->old, power->last_user))
    return 0;
  return call(r->new, "exp2_approx($0)", scaled(r->new, operands[0], LOG2_E), 0, 0);
}

/* Whether it is e / sum(e), for exponentials that are seen nowhere else, and is rounded to a half type. */
static bool is_plain_softmax(const rewriter *r, const df_instruction *quotient) {
  if (!is_op(r->old, df_code_of(r->old, quotient), DF_OP_DIV) || quotient->repeated) return false;
  const df_instruction *sum = df_code_at(r->old, quotient->operands[1]), *power = df_code_at(r->old, sum->operands[0]);
  return is_softmax_sum(r->old, sum) && sum->operands[0] == quotient->operands[0] && df_is_single(power) &&
         !power->repeated && r->facts[sum->operands[0]].uses == 2 && r->facts[quotient->operands[1]].uses == 1 &&
         r->facts[sum->operands[0]].needed == HALF;
}

/* A factor of 2^16 in all terms cancels, and keeps from being flushed those that bf16 has as subnormals. The sum is
 * then far from both ends of f32, so its reciprocal needs no care. */
static df_code softmax(const rewriter *r, const df_instruction *old, const df_code *operands, accuracy needed) {
  (void)needed;
  df_program *program = r->new;
  if (is_plain_softmax(r, old))
    return apply(program, DF_OP_MUL, operands[0], call(program, "reciprocal_approx($0)", operands[1], 0, 0));
  const df_instruction *last_user = r->facts[df_code_of(r->old, old)].last_user;
  if (old->op != DF_OP_EXP || !is_plain_softmax(r, last_user) || df_code_at(r->old, last_user->operands[0]) != old)
    return 0;
  df_code exponent = call(program, "fma($0, $1, $2)", operands[0], real(program, LOG2_E), real(program, 16));
  return call(program, "exp2_approx($0)", exponent, 0, 0);
}

/* The root of the result is computed and squared, since the instruction flushes subnormals. */
static df_code exponential(const rewriter *r, const df_instruction *old, const df_code *operands, accuracy needed) {
  if (old->op != DF_OP_EXP || needed != HALF) return 0;
  df_code root = call(r->new, "exp2_approx($0)", scaled(r->new, operands[0], LOG2_E / 2), 0, 0);
  return apply(r->new, DF_OP_MUL, root, root);
}

static df_code logistic(const rewriter *r, const df_instruction *old, const df_code *operands, accuracy needed) {
  return old->op == DF_OP_SIGMOID && needed == HALF ? fast_sigmoid(r->new, operands[0], 1) : 0;
}

/* The u of a sum 1 + function(u), or 0. */
static df_code one_plus(const rewriter *r, const df_instruction *old, const df_code *operands, df_op function) {
  for (int side = 0; side < 2 && old->op == DF_OP_ADD; side++) {
    double one;
    if (is_literal(r->new, operands[side], &one) && one == 1 && is_op(r->new, operands[!side], function))
      return df_code_at(r->new, operands[!side])->operands[0];
  }
  return 0;
}

/* 1 + tanh(u) is 2 sigmoid(2 u), which also has no cancellation for negative u. */
static df_code shifted_tanh(const rewriter *r, const df_instruction *old, const df_code *operands, accuracy needed) {
  df_code u = one_plus(r, old, operands, DF_OP_TANH);
  if (!u) return 0;
  if (needed == HALF) return scaled(r->new, fast_sigmoid(r->new, u, 2), 2);
  df_code half = apply(r->new, DF_OP_SIGMOID, apply(r->new, DF_OP_ADD, u, u), 0);
  return apply(r->new, DF_OP_MUL, half, real(r->new, 2));
}

/* 1 + erf(u) is erfc(-u), and erfc(a) is a power of two whose exponent is nearly a polynomial in a from 0 up. This one
 * is a minimax fit, within 4e-6 of the result for a below 2.5 and 4e-5 below 3.5, where that is under 1e-6. */
static df_code shifted_erf(const rewriter *r, const df_instruction *old, const df_code *operands, accuracy needed) {
  static const double coefficients[] = {-1.76248624e-05, 0.00045373333, -0.00507572311, 0.033587236,
                                        -0.152084119,    -0.917245686,  -1.62803836};
  df_program *program = r->new;
  df_code u = needed == HALF ? one_plus(r, old, operands, DF_OP_ERF) : 0;
  if (!u) return 0;
  df_code a = apply(program, DF_OP_ABS, u, 0), sum = real(program, coefficients[0]);
  for (int i = 1; i < DF_COUNT(coefficients); i++)
    sum = call(program, "fma($0, $1, $2)", sum, a, real(program, coefficients[i]));
  df_code tail = call(program, "exp2_approx($0)", apply(program, DF_OP_MUL, sum, a), 0, 0);
  return call(program, "$0 > 0 ? 2 - $1 : $1", u, tail, 0);
}

/* A division becomes a product with the reciprocal, where that is computed once for the row or may be rough. */
static df_code division(const rewriter *r, const df_instruction *old, const df_code *operands, accuracy needed) {
  df_program *program = r->new;
  df_code a = operands[0], b = operands[1];
  bool invariant = !(df_code_at(program, b)->varies & DF_BY_COLUMN);
  if (old->op != DF_OP_DIV || (!invariant && needed != HALF)) return 0;
  double literal;
  int exponent;
  if (is_literal(program, b, &literal) && is_moderate(literal)) {
    df_code inverse = real(program, 1 / literal);
    if (needed == HALF || fabs(frexp(literal, &exponent)) == 0.5) return apply(program, DF_OP_MUL, a, inverse);
    return call(program, "divide($0, $1, $2)", a, b, inverse);
  }
  df_code scale = call(program, "divisor_scale($0)", b, 0, 0);
  a = apply(program, DF_OP_MUL, a, scale);
  b = apply(program, DF_OP_MUL, b, scale);
  if (needed == HALF) return apply(program, DF_OP_MUL, a, call(program, "reciprocal_approx($0)", b, 0, 0));
  return call(program, "divide($0, $1, $2)", a, b, apply(program, DF_OP_DIV, real(program, 1), b));
}

/* A product with one use, in a sum, becomes part of a multiply-add. */
static bool is_contractible(const rewriter *r, df_code old) {
  return is_op(r->old, old, DF_OP_MUL) && !df_code_at(r->old, old)->used_widely && r->facts[old].uses == 1;
}

static df_code factor_of(const rewriter *r, df_code product, int side) {
  return r->facts[df_code_at(r->old, product)->operands[side]].copy;
}

static df_code contraction(const rewriter *r, const df_instruction *old, const df_code *operands, accuracy needed) {
  (void)needed;
  for (int side = 0; side < 2 && (old->op == DF_OP_ADD || old->op == DF_OP_SUB); side++) {
    df_code product = old->operands[side];
    const char *text = old->op == DF_OP_ADD ? "fma($0, $1, $2)" : side ? "fma(-$0, $1, $2)" : "fma($0, $1, -$2)";
    if (is_contractible(r, product))
      return call(r->new, text, factor_of(r, product, 0), factor_of(r, product, 1), operands[!side]);
  }
  return 0;
}

static rule *const rules[] = {summed_exponential, softmax,     exponential, logistic,
                              shifted_tanh,       shifted_erf, division,    contraction};

/* An iota that is compared with a value of the row, as for a one-hot target, is compared as an index. */
static void narrow_comparison(df_program *program, df_instruction *test) {
  for (int side = 0; side < 2; side++) {
    df_code other = test->operands[!side], column = df_code_at(program, test->operands[side])->operands[0];
    if (df_code_at(program, test->operands[side])->kind != DF_CODE_FROM_INDEX ||
        df_code_at(program, column)->kind != DF_CODE_COLUMN || df_code_at(program, other)->varies & DF_BY_COLUMN)
      continue;
    df_instruction narrowed = {.kind = DF_CODE_COMPUTE, .op = DF_OP_TEXT, .text = "as_column($0)", .operands = {other}};
    test->operands[side] = column;
    test->operands[!side] = df_program_add(program, narrowed);
  }
}

/* A size as a real: the divisor of a mean, whose reciprocal all rows share and needs no scaling. */
static bool is_count(const df_program *program, df_code code) {
  const df_instruction *integer = df_code_at(program, df_code_at(program, code)->operands[0]);
  return is_op(program, code, DF_OP_CAST) && df_code_at(program, code)->dtype == DF_F32 &&
         integer->kind == DF_CODE_FROM_INDEX && !integer->varies;
}

static df_code rewrite_one(const rewriter *r, const df_instruction *old, accuracy needed) {
  df_instruction copy = *old;
  if (old->repeated) needed = EXACT;
  for (int k = 0; k < DF_COUNT(copy.operands); k++) copy.operands[k] = r->facts[old->operands[k]].copy;
  df_code decoded = r->old->multiplies ? df_program_decode(r->new, &copy) : 0;
  if (decoded) return decoded;
  bool computes = old->kind == DF_CODE_COMPUTE;
  for (int i = 0; computes && df_is_single(old) && needed != EXACT && old->varies & DF_BY_COLUMN && i < DF_COUNT(rules);
       i++) {
    df_code cheaper = rules[i](r, old, copy.operands, needed);
    if (cheaper) return cheaper;
  }
  if (computes && df_is_single(old) && old->op == DF_OP_DIV && needed != EXACT && is_count(r->new, copy.operands[1]))
    return call(r->new, "divide($0, $1, $2)", copy.operands[0], copy.operands[1],
                apply(r->new, DF_OP_DIV, real(r->new, 1), copy.operands[1]));
  if (computes && (old->op == DF_OP_EQ || old->op == DF_OP_NE)) narrow_comparison(r->new, &copy);
  bool sums = (old->kind == DF_CODE_REDUCE || old->kind == DF_CODE_CLOSE) && old->op == DF_SUM;
  if (sums && df_is_single(old) && is_contractible(r, old->operands[0])) {
    copy.operands[0] = factor_of(r, old->operands[0], 0);
    copy.operands[2] = factor_of(r, old->operands[0], 1);
  }
  const df_instruction *value = df_code_at(r->new, copy.operands[2]);
  if (old->kind == DF_CODE_STORE && df_dtype_is_half(old->dtype) && is_op(r->new, copy.operands[2], DF_OP_CAST) &&
      value->dtype == old->dtype && df_code_at(r->new, value->operands[0])->dtype == DF_F32)
    copy.operands[2] = value->operands[0]; /* storing rounds anyway */
  return df_program_add(r->new, copy);
}

df_program df_program_rewrite(const df_program *program, df_arena *arena) {
  df_program result = {.arena = program->arena, .multiplies = program->multiplies};
  rewriter r = {program, &result, DF_NEW(program->arena, fact, program->code.count)};
  if (df_failed(arena->env)) return result;
  find_needs(program, r.facts);
  for (int i = 1; i < program->code.count && !df_failed(arena->env); i++)
    if (r.facts[i].needed) r.facts[i].copy = rewrite_one(&r, &program->code.items[i], r.facts[i].needed);
  result.rows = r.facts[program->rows].copy;
  result.columns = r.facts[program->columns].copy;
  df_program_mark_passes(&result);
  result.code.items = df_arena_copy(arena, result.code.items, (size_t)result.code.count, sizeof(df_instruction));
  result.arena = NULL;
  result.interned = (df_table){0};
  return result;
}
