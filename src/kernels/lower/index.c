#include "kernels/lower/index.h"

#include "fusion/plan.h"

#include <stdlib.h>

/* ---- Layout */

void df_index_split(df_scope *scope, df_dim flat, int rank, const df_dim *shape, df_dim *index) {
  int outermost = 0;
  while (outermost < rank && df_dim_is(shape[outermost], 1)) index[outermost++] = df_dim_constant(scope, 0);
  for (int axis = rank - 1; axis > outermost; axis--) {
    df_dim rest = df_dim_floordiv(scope, flat, shape[axis]);
    index[axis] = df_dim_sub(scope, flat, df_dim_mul(scope, rest, shape[axis]));
    flat = rest;
  }
  if (outermost < rank) index[outermost] = flat;
}

df_dim df_index_join(df_scope *scope, int rank, const df_dim *shape, const df_dim *index) {
  df_dim flat = df_dim_constant(scope, 0);
  for (int axis = 0; axis < rank; axis++) flat = df_dim_add(scope, df_dim_mul(scope, flat, shape[axis]), index[axis]);
  return flat;
}

/* How deep the quotients of the loop's variables lie within one another. */
static int nesting_of(const df_indexer *indexer, df_dim index) {
  int deepest = 0;
  for (int t = 0; index && t < index->term_count; t++)
    for (int i = 0; i < index->terms[t].degree; i++) {
      const df_atom *atom = index->terms[t].atoms[i];
      int nesting = atom->a && atom->newest >= indexer->first_symbol ? 1 + nesting_of(indexer, atom->a) : 0;
      if (nesting > deepest) deepest = nesting;
    }
  return deepest;
}

static int uses_of(df_dim index, const df_atom *atom) {
  int uses = 0;
  for (int t = 0; t < index->term_count; t++)
    for (int i = 0; i < index->terms[t].degree; i++) uses += index->terms[t].atoms[i] == atom;
  return uses;
}

/* Whether a position has been shuffled twice, or so that no variable or quotient in it counts single elements. */
static bool is_tangled(const df_indexer *indexer, df_dim flat) {
  int nesting = nesting_of(indexer, flat);
  if (nesting != 1) return nesting > 1;
  for (const df_term *term = flat->terms; term < flat->terms + flat->term_count; term++)
    if (term->degree == 1 && llabs(term->coefficient) == 1 && term->atoms[0]->newest >= indexer->first_symbol &&
        uses_of(flat, term->atoms[0]) == 1)
      return false;
  return true;
}

/* Both shapes are cut wherever their axes before, or those after, have equal products. Only the runs between cuts go
 * through a flat position, so an axis that a reshape leaves alone keeps its index. */
void df_index_reshape(df_indexer *indexer, int rank, const df_dim *shape, const df_dim *index, int new_rank,
                      const df_dim *new_shape, df_dim *new_index) {
  df_scope *scope = indexer->scope;
  df_dim before[DF_MOST_LOOP_AXES + 1], after[DF_MOST_LOOP_AXES + 1];
  for (int cut = 0; cut <= new_rank; cut++) {
    before[cut] = df_dim_product(scope, cut, new_shape);
    after[cut] = df_dim_product(scope, new_rank - cut, new_shape + cut);
  }
  for (int cut = rank ? 1 : 0, start = 0, new_start = 0; cut <= rank; cut++) {
    df_dim head = df_dim_product(scope, cut, shape), tail = df_dim_product(scope, rank - cut, shape + cut);
    int new_cut = cut == rank ? new_rank : new_start;
    while (cut < rank && new_cut <= new_rank && before[new_cut] != head && after[new_cut] != tail) new_cut++;
    if (new_cut > new_rank) continue;
    df_dim flat = df_index_join(scope, cut - start, shape + start, index + start);
    /* Each further reshuffle would multiply the coefficients, so a tangled position starts anew, as a variable. */
    if (new_cut - new_start > 1 && is_tangled(indexer, flat))
      flat = df_index_variable(indexer, df_index_code(indexer, flat));
    df_index_split(scope, flat, new_cut - new_start, new_shape + new_start, new_index + new_start);
    start = cut;
    new_start = new_cut;
  }
}

/* ---- Translation. An index is linear in its variable atoms, with coefficients that the host can evaluate. */

df_dim df_index_variable(df_indexer *indexer, df_code code) {
  if (!indexer->variables.count) indexer->first_symbol = df_scope_symbol_count(indexer->scope);
  for (int i = 0; i < indexer->variables.count; i++)
    if (indexer->variables.items[i] == code) return df_scope_symbol(indexer->scope, indexer->first_symbol + i);
  return DF_PUSH(indexer->program->arena, &indexer->variables, code) ? df_dim_fresh(indexer->scope, "index") : NULL;
}

static df_code size_code(df_indexer *indexer, df_dim size) {
  df_instruction instruction = {.kind = DF_CODE_SIZE, .dim = size};
  instruction.nonnegative = df_proves_quickly(indexer->scope, size, DF_GE, df_dim_constant(indexer->scope, 0));
  return df_program_add(indexer->program, instruction);
}

static df_code unsupported(df_indexer *indexer) {
  df_fail(df_scope_env(indexer->scope), DF_ERROR_UNSUPPORTED, "an index is not linear in the loop's variables");
  return 0;
}

static df_code quotient_code(df_indexer *indexer, df_dim numerator, df_dim divisor) {
  df_scope *scope = indexer->scope;
  if (!df_code_at(indexer->program, size_code(indexer, divisor))->nonnegative) {
    df_dim sign = df_dim_max(scope, df_dim_min(scope, divisor, df_dim_constant(scope, 1)), df_dim_constant(scope, -1));
    numerator = df_dim_mul(scope, numerator, sign);
    divisor = df_dim_mul(scope, divisor, sign);
  }
  df_code index = df_index_code(indexer, numerator);
  return df_program_add(indexer->program,
                        (df_instruction){.kind = DF_CODE_QUOTIENT,
                                         .operands = {index, size_code(indexer, divisor)},
                                         .nonnegative = df_code_at(indexer->program, index)->nonnegative});
}

static bool is_variable(df_indexer *indexer, df_dim dim) {
  df_code code = df_index_code(indexer, dim);
  return code && df_code_at(indexer->program, code)->kind != DF_CODE_SIZE;
}

/* 0 for an atom that is only a size. */
static df_code atom_code(df_indexer *indexer, const df_atom *atom) {
  if (atom->dim->scope != indexer->scope) return 0;
  if (atom->kind == DF_ATOM_SYMBOL) return indexer->variables.items[atom->symbol - indexer->first_symbol];
  if (is_variable(indexer, atom->b)) return unsupported(indexer);
  if (!is_variable(indexer, atom->a)) return 0;
  return atom->kind == DF_ATOM_FLOORDIV ? quotient_code(indexer, atom->a, atom->b) : unsupported(indexer);
}

typedef struct part {
  df_code variable; /* 0 for the constant part */
  df_dim coefficient;
} part;

static part term_part(df_indexer *indexer, const df_term *term) {
  part result = {0, df_dim_constant(indexer->scope, term->coefficient)};
  for (int i = 0; i < term->degree; i++) {
    df_code code = atom_code(indexer, term->atoms[i]);
    if (code)
      result.variable = result.variable ? unsupported(indexer) : code;
    else
      result.coefficient = df_dim_mul(indexer->scope, result.coefficient, term->atoms[i]->dim);
  }
  return result;
}

/* Parts that vary least come first, so that their sum is computed outside the loops and shared between accesses. */
static bool comes_before(const df_program *program, df_code a, df_code b) {
  unsigned first = df_code_at(program, a)->varies, second = df_code_at(program, b)->varies;
  return first != second ? first < second : a < b;
}

static df_code sum_code(df_indexer *indexer, df_dim index) {
  df_program *program = indexer->program;
  part *parts = DF_NEW(program->arena, part, index->term_count);
  int count = 0;
  for (int i = 0; parts && i < index->term_count; i++) {
    part next = term_part(indexer, &index->terms[i]);
    int at = 0;
    while (at < count && comes_before(program, parts[at].variable, next.variable)) at++;
    if (at < count && parts[at].variable == next.variable) {
      parts[at].coefficient = df_dim_add(indexer->scope, parts[at].coefficient, next.coefficient);
      continue;
    }
    for (int later = count++; later > at; later--) parts[later] = parts[later - 1];
    parts[at] = next;
  }
  df_code sum = count ? 0 : size_code(indexer, index);
  for (int i = 0; i < count; i++) {
    df_code size = size_code(indexer, parts[i].coefficient), variable = parts[i].variable;
    df_instruction term = {.kind = DF_CODE_TERM, .operands = {sum, variable, size}};
    term.nonnegative = (!sum || df_code_at(program, sum)->nonnegative) && df_code_at(program, variable)->nonnegative &&
                       df_code_at(program, size)->nonnegative;
    sum = !variable ? size : !sum && df_dim_is(parts[i].coefficient, 1) ? variable : df_program_add(program, term);
  }
  return sum;
}

df_code df_index_code(df_indexer *indexer, df_dim index) {
  if (!index || df_failed(df_scope_env(indexer->scope))) return 0;
  if (index->scope != indexer->scope) return size_code(indexer, index);
  const df_code *known = df_table_find(&indexer->translated, &index, sizeof(df_dim));
  if (known) return *known;
  df_arena *arena = indexer->program->arena;
  df_code code = sum_code(indexer, index);
  df_table_set(&indexer->translated, arena, &index, sizeof(df_dim), df_arena_copy(arena, &code, 1, sizeof code));
  return code;
}

df_code df_index_below(df_indexer *indexer, df_dim index, df_dim bound) {
  df_code difference = df_index_code(indexer, df_dim_sub(indexer->scope, index, bound));
  return df_program_add(indexer->program,
                        (df_instruction){.kind = DF_CODE_NEGATIVE, .dtype = DF_BOOL, .operands = {difference}});
}

df_code df_index_from(df_indexer *indexer, df_dim index, df_dim bound) {
  return df_program_compute(indexer->program, DF_OP_NOT, DF_BOOL, df_index_below(indexer, index, bound), 0, 0);
}
