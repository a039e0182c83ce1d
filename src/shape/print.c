/* Dims and conditions as a person would write them, in text that reads back to the same handle. */
#include "shape/scope.h"

#include <inttypes.h>
#include <stdio.h>

enum { LONGEST_UNNAMED = 24 }; /* parts of an atom, in a dim that is abbreviated */

typedef struct printing {
  df_text *text;
  df_arena arena;
  df_abbreviations *names; /* or NULL */
} printing;

/* A term to print: `term`, times `a % b` for the quotient `remainder_of` unless that is NULL. */
typedef struct signed_term {
  df_term term;
  const df_atom *remainder_of;
} signed_term;

typedef DF_LIST(signed_term) summands;

static void print_sum(printing *printer, df_poly poly);

static void print_operand(printing *printer, df_poly poly) {
  const df_atom *atom = df_poly_atom(poly);
  bool is_bare = atom ? atom->kind != DF_ATOM_FLOORDIV : df_poly_is_number(poly) && df_poly_offset(poly) >= 0;
  df_text_put(printer->text, is_bare ? "" : "(");
  print_sum(printer, poly);
  df_text_put(printer->text, is_bare ? "" : ")");
}

static void print_division(printing *printer, const df_atom *atom, const char *sign, bool alone) {
  df_text_put(printer->text, alone ? "" : "(");
  print_operand(printer, atom->a);
  df_text_put(printer->text, sign);
  print_operand(printer, atom->b);
  df_text_put(printer->text, alone ? "" : ")");
}

static void write_out_atom(printing *printer, const df_atom *atom, bool alone) {
  static const char *const calls[] = {
      [DF_ATOM_MIN] = "min(", [DF_ATOM_MAX] = "max(", [DF_ATOM_BROADCAST] = "broadcast("};
  if (atom->kind == DF_ATOM_SYMBOL)
    df_text_put(printer->text, atom->name);
  else if (atom->kind == DF_ATOM_FLOORDIV)
    print_division(printer, atom, " // ", alone);
  else {
    df_text_put(printer->text, calls[atom->kind]);
    print_sum(printer, atom->a);
    df_text_put(printer->text, ", ");
    print_sum(printer, atom->b);
    df_text_put(printer->text, ")");
  }
}

/* NULL on failure. */
static const char *abbreviate(df_abbreviations *names, const df_atom *atom) {
  const char *known = df_table_find(&names->by_atom, &atom, sizeof(df_atom *));
  if (known || df_failed(names->arena->env)) return known;
  df_text meaning = {.env = names->arena->env};
  printing printer = {&meaning, {.env = meaning.env}, names};
  write_out_atom(&printer, atom, true);
  char name[32] = "";
  do (void)snprintf(name, sizeof name, "size_%d", ++names->next_number);
  while (df_scope_find_symbol(names->scope, name) >= 0);
  df_abbreviation added = {df_arena_string(names->arena, name, sizeof name - 1),
                           df_arena_string(names->arena, df_text_string(&meaning), meaning.length)};
  if (added.name && added.meaning && DF_PUSH(names->arena, &names->list, added))
    df_table_set(&names->by_atom, names->arena, &atom, sizeof(df_atom *), added.name);
  df_arena_free(&printer.arena);
  df_text_free(&meaning);
  return added.name;
}

static void print_atom(printing *printer, const df_atom *atom, bool alone) {
  if (!printer->names || atom->size <= LONGEST_UNNAMED) {
    write_out_atom(printer, atom, alone);
    return;
  }
  const char *name = abbreviate(printer->names, atom);
  if (name) df_text_put(printer->text, name);
}

static void print_summand(printing *printer, const signed_term *summand, bool is_first) {
  const df_term *term = &summand->term;
  bool is_minus = term->coefficient < 0 && term->coefficient != INT64_MIN;
  int64_t magnitude = is_minus ? -term->coefficient : term->coefficient;
  int factors = term->degree + (summand->remainder_of != NULL);
  df_text_put(printer->text, is_first ? (is_minus ? "-" : "") : (is_minus ? " - " : " + "));
  if (magnitude != 1 || !factors) df_text_printf(printer->text, "%" PRId64 "%s", magnitude, factors ? "*" : "");
  bool alone = magnitude == 1 && factors == 1 && !(is_first && is_minus);
  for (int i = 0; i < factors; i++) {
    df_text_put(printer->text, i ? "*" : "");
    if (i < term->degree)
      print_atom(printer, term->atoms[i], alone);
    else
      print_division(printer, summand->remainder_of, " % ", alone);
  }
}

/* Moves a multiple of `a - b * (a // b)` from the sum to the list, and returns what is left. NULL if there is none. The
 * outermost goes first, since its `a` may hold others. */
static df_poly take_remainder(df_arena *arena, df_poly poly, summands *list) {
  signed_term best = {0};
  df_poly best_rest = NULL;
  DF_EACH_TERM(term, poly)
    for (int i = 0; i < term->degree; i++) {
      const df_atom *atom = term->atoms[i];
      if (atom->kind != DF_ATOM_FLOORDIV || (best_rest && df_atom_order(atom, best.remainder_of) <= 0)) continue;
      df_poly remainder = df_poly_sub(arena, atom->a, df_poly_mul(arena, atom->b, atom->dim));
      df_poly leading = df_poly_mul(arena, df_poly_of_term(arena, atom->b->terms[0]), atom->dim);
      df_poly times =
          df_poly_exact_quotient(arena, df_poly_affine(arena, -1, df_poly_of_term(arena, *term), 0), leading);
      df_poly rest = df_poly_sub(arena, poly, df_poly_mul(arena, times, remainder));
      if (!rest || df_poly_varying(rest) + df_poly_varying(remainder) != df_poly_varying(poly)) continue;
      if (rest->term_count + 1 >= poly->term_count) continue;
      best = (signed_term){times->terms[0], atom};
      best_rest = rest;
    }
  return best_rest && DF_PUSH(arena, list, best) ? best_rest : NULL;
}

/* Something positive leads where it can, and otherwise the constant is last. */
static void print_sum(printing *printer, df_poly poly) {
  enum { MOST_TERMS_SEARCHED = 32 };
  summands remainders = {0}, list = {0};
  while (poly->term_count > 1 && poly->term_count <= MOST_TERMS_SEARCHED) {
    df_poly rest = take_remainder(&printer->arena, poly, &remainders);
    if (!rest) break;
    poly = rest;
  }
  for (int sign = 1; sign >= -1; sign -= 2) {
    for (int i = 0; i < df_poly_varying(poly); i++)
      if ((poly->terms[i].coefficient > 0) == (sign > 0))
        (void)DF_PUSH(&printer->arena, &list, (signed_term){poly->terms[i], NULL});
    for (int i = 0; i < remainders.count; i++)
      if ((remainders.items[i].term.coefficient > 0) == (sign > 0))
        (void)DF_PUSH(&printer->arena, &list, remainders.items[i]);
  }
  signed_term constant = {{df_poly_offset(poly), 0, NULL}, NULL};
  bool constant_leads = !list.count || (list.items->term.coefficient < 0 && constant.term.coefficient > 0);
  if (constant_leads) print_summand(printer, &constant, true);
  for (int i = 0; i < list.count && !df_failed(printer->text->env); i++)
    print_summand(printer, &list.items[i], !i && !constant_leads);
  if (!constant_leads && constant.term.coefficient) print_summand(printer, &constant, false);
}

void df_dim_print(df_text *text, df_dim dim) { df_dim_print_briefly(text, dim, NULL); }

void df_dim_print_briefly(df_text *text, df_dim dim, df_abbreviations *names) {
  printing printer = {text, {.env = text->env}, dim && dim->size > DF_LONGEST_WRITTEN_OUT ? names : NULL};
  const df_atom *atom = dim ? df_poly_atom(dim) : NULL;
  if (!dim)
    df_text_put(text, "?");
  else if (dim->size > DF_MOST_PRINTED_SIZE && !names)
    df_fail(text->env, DF_ERROR_LIMIT, "a dim has more than %d parts when written out", DF_MOST_PRINTED_SIZE);
  else if (!dim->depth)
    df_text_printf(text, "%" PRId64, df_poly_offset(dim));
  else if (atom)
    print_atom(&printer, atom, true);
  else
    print_sum(&printer, dim);
  df_arena_free(&printer.arena);
}

void df_shape_print(df_text *text, int rank, const df_dim *shape) {
  df_text_put(text, "[");
  for (int axis = 0; axis < rank; axis++) {
    df_text_put(text, axis ? ", " : "");
    df_dim_print(text, shape[axis]);
  }
  df_text_put(text, "]");
}

static void print_clause(df_text *text, df_condition clause, bool enclosed, df_abbreviations *names) {
  df_text_put(text, enclosed ? "(" : "");
  df_condition_print_briefly(text, clause, names);
  df_text_put(text, enclosed ? ")" : "");
}

void df_condition_print(df_text *text, df_condition condition) { df_condition_print_briefly(text, condition, NULL); }

void df_condition_print_briefly(df_text *text, df_condition condition, df_abbreviations *names) {
  static const char *const signs[] = {
      [DF_EQ] = " == ", [DF_NE] = " != ", [DF_LT] = " < ", [DF_LE] = " <= ", [DF_GT] = " > ", [DF_GE] = " >= "};
  if (!condition)
    df_text_put(text, "?");
  else if (condition->in_f32) {
    df_text_put(text, "fits_f32(");
    df_dim_print_briefly(text, condition->in_f32, names);
    df_text_put(text, ")");
  } else if (condition->kind == DF_CONDITION_COMPARE) {
    df_dim_print_briefly(text, condition->a, names);
    df_text_put(text, signs[condition->comparison]);
    df_dim_print_briefly(text, condition->b, names);
  } else {
    print_clause(text, condition->left, condition->left->kind > condition->kind, names);
    df_text_put(text, condition->kind == DF_CONDITION_AND ? " and " : " or ");
    print_clause(text, condition->right, condition->right->kind >= condition->kind, names);
  }
}

static const char *text_of(df_scope *scope, df_dim dim, df_condition condition) {
  df_memo *memo = df_memo_for(scope, DF_MEMO_TEXT, dim, condition);
  if (!memo || memo->text) return memo ? memo->text : NULL;
  df_text text = {.env = scope->env};
  if (dim)
    df_dim_print(&text, dim);
  else
    df_condition_print(&text, condition);
  if (!df_failed(scope->env)) memo->text = df_arena_string(&scope->arena, text.bytes, text.length);
  df_text_free(&text);
  return memo->text;
}

const char *df_dim_text(df_scope *scope, df_dim dim) {
  return df_scope_enter_dims(scope, dim, dim) ? text_of(scope, dim, NULL) : NULL;
}

const char *df_condition_text(df_scope *scope, df_condition condition) {
  return df_scope_enter_conditions(scope, condition, condition) ? text_of(scope, NULL, condition) : NULL;
}
