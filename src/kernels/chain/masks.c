/* Bounds on a mask that is made of indices, over a span of queries and keys. They are interval arithmetic, written as
 * more instructions of the program, so a kernel can ask them of each tile whatever the sizes are. A mask that is data
 * for each key is tested key by key, which is still far less work than score by score. */
#include "kernels/chain/chain.h"

enum { MOST_ASSUMED = 16 };

/* Both ends are 0 where nothing is known. */
typedef struct interval {
  df_code low, high;
  bool has_data; /* so nothing keeps it from wrapping, which would put its ends out of order */
} interval;

typedef struct facts {
  bool has_interval, has_sure[2], has_nothing;
  interval range;
  df_code sure[2], nothing; /* conditions for being false and true everywhere, and for being nothing; 0 for none */
  df_code assumed;          /* the literal that it is in a full tile, or 0 */
} facts;

typedef struct bounder {
  df_program *program;
  const uint8_t *dependences;
  facts *known; /* these two, for the instructions that were there at the start */
  double nothing;
  unsigned varying; /* the dependences that bounds are taken over */
  int assumed;
  df_code full, full_key;
} bounder;

/* A copy, since the program moves as it grows. */
static df_instruction at(const bounder *b, df_code code) { return *df_code_at(b->program, code); }

static bool is_op(df_instruction it, df_op op) { return df_computes(&it, op); }
static bool is_fixed(const bounder *b, df_code code) { return !(b->dependences[code] & b->varying); }

static bool is_data_of_key(const bounder *b, df_code code) {
  return (b->dependences[code] & ~DF_ON_BATCH) == (DF_ON_KEY | DF_ON_KEY_DATA);
}

static df_code test(bounder *b, df_op op, df_code x, df_code y) {
  return df_program_compute(b->program, op, DF_BOOL, x, y, 0);
}

static df_code equals(bounder *b, df_code real, double number) {
  df_dtype dtype = at(b, real).dtype;
  return test(b, DF_OP_EQ, real, df_program_literal(b->program, dtype, (df_number){.real = number}));
}

static df_code both(bounder *b, df_code x, df_code y) { return x && y ? test(b, DF_OP_AND, x, y) : 0; }
static df_code either(bounder *b, df_code x, df_code y) { return x && y ? test(b, DF_OP_OR, x, y) : x ? x : y; }

static df_code with_operands(bounder *b, df_instruction it, df_code x, df_code y, df_code z) {
  it.varies = 0;
  it.operands[0] = x;
  it.operands[1] = y;
  it.operands[2] = z;
  return df_program_add(b->program, it);
}

/* ---- Integers */

static interval interval_of(bounder *b, df_code code);

static interval of_span(bounder *b, const char *first, const char *last) {
  df_instruction low = {.kind = DF_CODE_COMPUTE, .op = DF_OP_TEXT, .text = first, .varies = DF_BY_ROW};
  low.nonnegative = true;
  df_instruction high = low;
  high.text = last;
  return (interval){df_program_add(b->program, low), df_program_add(b->program, high), false};
}

/* The depth of these recursions is within the limit on a chain's nodes. */
static bool has_data(const bounder *b, df_code code) {
  df_instruction it = at(b, code);
  if (it.kind == DF_CODE_LITERAL || it.kind == DF_CODE_FROM_INDEX) return false;
  return !is_op(it, DF_OP_CAST) || has_data(b, it.operands[0]);
}

static interval of_term(bounder *b, df_instruction it) {
  interval sum = it.operands[0] ? interval_of(b, it.operands[0]) : (interval){0}, x = interval_of(b, it.operands[1]);
  df_instruction size = at(b, it.operands[2]);
  int64_t number = 0;
  bool falls = df_dim_is_constant(size.dim, &number) && number < 0;
  if ((it.operands[0] && !sum.low) || !x.low || (!size.nonnegative && !falls && x.low != x.high)) return (interval){0};
  return (interval){with_operands(b, it, sum.low, falls ? x.high : x.low, it.operands[2]),
                    with_operands(b, it, sum.high, falls ? x.low : x.high, it.operands[2]), false};
}

static interval of_arithmetic(bounder *b, df_instruction it) {
  interval x = interval_of(b, it.operands[0]), y = it.operands[1] ? interval_of(b, it.operands[1]) : (interval){0};
  if (!x.low || (it.operands[1] && !y.low)) return (interval){0};
  df_instruction right = at(b, it.operands[1]);
  bool by_positive = right.kind == DF_CODE_LITERAL && right.number.integer > 0, data = x.has_data || y.has_data;
  interval rising = {with_operands(b, it, x.low, y.low, 0), with_operands(b, it, x.high, y.high, 0), data};
  switch (it.op) {
  case DF_OP_ADD: return rising;
  case DF_OP_SUB:
    return (interval){with_operands(b, it, x.low, y.high, 0), with_operands(b, it, x.high, y.low, 0), data};
  case DF_OP_NEG: return (interval){rising.high, rising.low, data};
  default: break;
  }
  if (x.has_data || (y.has_data && it.op != DF_OP_MUL)) return (interval){0};
  switch (it.op) {
  case DF_OP_CAST:
  case DF_OP_MIN:
  case DF_OP_MAX: return rising;
  case DF_OP_MUL:
  case DF_OP_DIV:
  case DF_OP_FLOORDIV: return by_positive ? rising : (interval){0};
  case DF_OP_ABS: {
    df_code below = df_program_compute(b->program, DF_OP_NEG, it.dtype, x.high, 0, 0);
    return (interval){df_program_compute(b->program, DF_OP_MAX, it.dtype, x.low, below, 0),
                      df_program_compute(b->program, DF_OP_MAX, it.dtype, rising.low, rising.high, 0), false};
  }
  default: return (interval){0};
  }
}

static interval find_interval(bounder *b, df_code code) {
  df_instruction it = at(b, code);
  if (it.dtype != DF_NO_DTYPE && it.dtype != DF_I64 && it.dtype != DF_I32) return (interval){0};
  if (is_fixed(b, code)) return (interval){code, code, it.dtype && has_data(b, code)};
  if (!(b->varying & DF_ON_KEY)) return (interval){0}; /* one key, and any query */
  switch (it.kind) {
  case DF_CODE_ROW: return of_span(b, "span.first_query", "span.last_query");
  case DF_CODE_COLUMN: return of_span(b, "span.first_key", "span.last_key");
  case DF_CODE_TERM: return of_term(b, it);
  case DF_CODE_QUOTIENT:
  case DF_CODE_FROM_INDEX: {
    interval x = interval_of(b, it.operands[0]);
    if (!x.low) return x;
    return (interval){with_operands(b, it, x.low, it.operands[1], 0), with_operands(b, it, x.high, it.operands[1], 0),
                      false};
  }
  case DF_CODE_COMPUTE: return it.op != DF_OP_TEXT && !it.operands[2] ? of_arithmetic(b, it) : (interval){0};
  default: return (interval){0};
  }
}

static interval interval_of(bounder *b, df_code code) {
  facts *known = &b->known[code];
  if (!known->has_interval) known->range = find_interval(b, code);
  known->has_interval = true;
  return known->range;
}

/* ---- Tests */

static df_code surely(bounder *b, df_code code, bool truth);

static df_code surely_compares(bounder *b, df_instruction it, bool truth) {
  interval x = interval_of(b, it.operands[0]), y = interval_of(b, it.operands[1]);
  if (!x.low || !y.low) return 0;
  df_code sure;
  if (it.op == DF_OP_EQ || it.op == DF_OP_NE) {
    sure = truth == (it.op == DF_OP_EQ) ? both(b, test(b, DF_OP_GE, x.low, y.high), test(b, DF_OP_LE, x.high, y.low))
                                        : either(b, test(b, DF_OP_LT, x.high, y.low), test(b, DF_OP_GT, x.low, y.high));
  } else {
    bool is_below = truth == (it.op == DF_OP_LT || it.op == DF_OP_LE);
    bool is_strict = truth == (it.op == DF_OP_LT || it.op == DF_OP_GT);
    sure = test(b, is_strict ? DF_OP_LT : DF_OP_LE, is_below ? x.high : y.high, is_below ? y.low : x.low);
  }
  if (x.has_data && x.low != x.high) sure = both(b, sure, test(b, DF_OP_LE, x.low, x.high));
  return y.has_data && y.low != y.high ? both(b, sure, test(b, DF_OP_LE, y.low, y.high)) : sure;
}

static df_code find_sure(bounder *b, df_code code, bool truth) {
  df_instruction it = at(b, code);
  if (is_fixed(b, code)) return truth ? code : test(b, DF_OP_NOT, code, 0);
  if (it.kind == DF_CODE_NEGATIVE) {
    interval x = interval_of(b, it.operands[0]);
    df_code negative = x.low ? with_operands(b, it, truth ? x.high : x.low, 0, 0) : 0;
    return truth || !negative ? negative : test(b, DF_OP_NOT, negative, 0);
  }
  if (it.kind != DF_CODE_COMPUTE) return 0;
  if (it.op >= DF_OP_EQ && it.op <= DF_OP_GE) return surely_compares(b, it, truth);
  if (it.op == DF_OP_NOT) return surely(b, it.operands[0], !truth);
  if (it.op != DF_OP_AND && it.op != DF_OP_OR) return 0;
  df_code x = surely(b, it.operands[0], truth), y = surely(b, it.operands[1], truth);
  return truth == (it.op == DF_OP_AND) ? both(b, x, y) : either(b, x, y);
}

/* A condition under which a bool has that truth in all of the span, or 0. */
static df_code surely(bounder *b, df_code code, bool truth) {
  facts *known = &b->known[code];
  if (!known->has_sure[truth]) known->sure[truth] = find_sure(b, code, truth);
  known->has_sure[truth] = true;
  return known->sure[truth];
}

/* ---- Empty spans */

static df_code surely_nothing(bounder *b, df_code code);

static df_code find_nothing(bounder *b, df_code code) {
  df_instruction it = at(b, code), right = at(b, it.operands[1]);
  if (!df_dtype_is_real(it.dtype)) return 0;
  if (it.kind == DF_CODE_LITERAL)
    return it.number.real == b->nothing ? df_program_literal(b->program, DF_BOOL, (df_number){.integer = 1}) : 0;
  if (is_fixed(b, code) && is_data_of_key(b, code)) return equals(b, code, b->nothing);
  if (is_op(it, DF_OP_WHERE)) {
    df_code then = surely_nothing(b, it.operands[1]), otherwise = surely_nothing(b, it.operands[2]);
    df_code by_test = either(b, then ? both(b, surely(b, it.operands[0], true), then) : 0,
                             otherwise ? both(b, surely(b, it.operands[0], false), otherwise) : 0);
    return either(b, by_test, both(b, then, otherwise));
  }
  if (is_op(it, b->nothing ? DF_OP_ADD : DF_OP_MUL))
    return either(b, surely_nothing(b, it.operands[0]), surely_nothing(b, it.operands[1]));
  if (is_op(it, DF_OP_CAST) && !b->nothing && at(b, it.operands[0]).dtype == DF_BOOL)
    return surely(b, it.operands[0], false);
  bool scales =
      (is_op(it, DF_OP_MUL) || is_op(it, DF_OP_DIV)) && right.kind == DF_CODE_LITERAL && right.number.real > 0;
  return scales || is_op(it, DF_OP_CAST) || (is_op(it, DF_OP_SUB) && b->nothing) ? surely_nothing(b, it.operands[0])
                                                                                 : 0;
}

static df_code surely_nothing(bounder *b, df_code code) {
  facts *known = &b->known[code];
  if (!known->has_nothing) known->nothing = find_nothing(b, code);
  known->has_nothing = true;
  return known->nothing;
}

/* ---- Full spans */

/* Takes as much of a test to have that truth as can be bounded. */
static void assume(bounder *b, df_code code, bool truth) {
  df_instruction it = at(b, code);
  facts *known = &b->known[code];
  if (is_fixed(b, code) || known->assumed || b->assumed++ >= MOST_ASSUMED) return;
  df_code sure = surely(b, code, truth);
  if (!sure && is_op(it, DF_OP_NOT)) {
    assume(b, it.operands[0], !truth);
  } else if (!sure && is_op(it, truth ? DF_OP_AND : DF_OP_OR)) {
    assume(b, it.operands[0], truth);
    assume(b, it.operands[1], truth);
  } else if (sure || is_data_of_key(b, code)) {
    df_code *all = sure ? &b->full : &b->full_key;
    *all = df_program_both(b->program, *all, sure ? sure : truth ? code : test(b, DF_OP_NOT, code, 0));
    known->assumed = df_program_literal(b->program, DF_BOOL, (df_number){.integer = truth});
  }
}

/* What is added for each key is mostly 0, if it is a mask. */
static void assume_zero(bounder *b, df_code code) {
  while (is_op(at(b, code), DF_OP_CAST) && df_dtype_is_real(at(b, at(b, code).operands[0]).dtype))
    code = at(b, code).operands[0];
  if (!is_data_of_key(b, code) || is_op(at(b, code), DF_OP_WHERE) || b->known[code].assumed) return;
  b->full_key = df_program_both(b->program, b->full_key, equals(b, code, 0));
  b->known[code].assumed = df_program_literal(b->program, at(b, code).dtype, (df_number){.real = 0});
}

/* A selection masks where one side is a literal, or the lower of two. */
static void assume_unmasked(bounder *b, df_instruction it) {
  df_instruction then = at(b, it.operands[1]), otherwise = at(b, it.operands[2]);
  bool masks_then = then.kind == DF_CODE_LITERAL, masks_otherwise = otherwise.kind == DF_CODE_LITERAL;
  if (masks_then && masks_otherwise)
    assume(b, it.operands[0], then.number.real > otherwise.number.real);
  else if (masks_then || masks_otherwise)
    assume(b, it.operands[0], masks_otherwise);
}

static bool is_literal(df_instruction it, int number) {
  return it.kind == DF_CODE_LITERAL &&
         (df_dtype_is_real(it.dtype) ? it.number.real == number : it.number.integer == number);
}

/* An instruction, or what its literal operands leave of it. */
static df_code simplified(bounder *b, df_instruction it) {
  const df_code *x = it.operands;
  df_instruction first = at(b, x[0]);
  if (is_op(it, DF_OP_WHERE) && first.kind == DF_CODE_LITERAL) return x[first.number.integer ? 1 : 2];
  if (is_op(it, DF_OP_NOT) && it.dtype == DF_BOOL && first.kind == DF_CODE_LITERAL)
    return df_program_literal(b->program, DF_BOOL, (df_number){.integer = !first.number.integer});
  if (is_op(it, DF_OP_CAST) && df_dtype_is_real(it.dtype) && is_literal(first, 0))
    return df_program_literal(b->program, it.dtype, (df_number){.real = 0});
  bool joins = is_op(it, DF_OP_ADD) || is_op(it, DF_OP_OR) || (is_op(it, DF_OP_AND) && it.dtype == DF_BOOL);
  for (int side = 0; joins && side < 2; side++)
    if (is_literal(at(b, x[side]), it.op == DF_OP_AND)) return x[!side];
  return df_program_add(b->program, it);
}

static df_code under_assumptions(bounder *b, df_code value, const bool *is_needed) {
  df_code *copies = DF_NEW(b->program->arena, df_code, value + 1);
  for (df_code code = 1; copies && code <= value; code++) {
    df_instruction it = at(b, code);
    bool changes = false;
    for (int k = 0; k < DF_COUNT(it.operands); k++) changes |= copies[it.operands[k]] != it.operands[k];
    copies[code] = changes && is_needed[code] ? simplified(b, df_instruction_copy(&it, copies)) : code;
    if (b->known[code].assumed) copies[code] = b->known[code].assumed;
  }
  return copies ? copies[value] : 0;
}

df_chain_masks df_bound_masks(df_program *program, df_code value, double nothing) {
  df_arena *arena = program->arena;
  bounder spans = {program, df_chain_dependences(arena, program), DF_NEW(arena, facts, program->code.count), nothing,
                   .varying = DF_ON_QUERY | DF_ON_KEY | DF_ON_PRODUCT};
  bounder keys = spans;
  keys.known = DF_NEW(arena, facts, program->code.count);
  keys.varying = DF_ON_QUERY | DF_ON_PRODUCT;
  bool *is_needed = DF_NEW(arena, bool, program->code.count);
  if (df_failed(arena->env)) return (df_chain_masks){0};
  is_needed[value] = true;
  for (df_code code = value; code > 0; code--) {
    df_instruction it = at(&spans, code);
    for (int k = 0; is_needed[code] && k < DF_COUNT(it.operands); k++) is_needed[it.operands[k]] = true;
    if (!is_needed[code] || !df_dtype_is_real(it.dtype)) continue;
    if (is_op(it, DF_OP_WHERE)) assume_unmasked(&spans, it);
    for (int k = 0; k < 2 && is_op(it, DF_OP_ADD) && spans.dependences[code] & DF_ON_PRODUCT; k++)
      assume_zero(&spans, it.operands[k]);
  }
  return (df_chain_masks){surely_nothing(&spans, value), spans.full_key ? surely_nothing(&keys, value) : 0, spans.full,
                          spans.full_key, under_assumptions(&spans, value, is_needed)};
}
