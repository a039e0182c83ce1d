/* A clue gives a symbol when all its other symbols are known and it is linear in that one, so that the answer is the
 * only one. Solving never judges: where a clue has no exact answer the checks afterwards say what is wrong. */
#include "runtime/binder.h"

#include "base/checked.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

bool df_binder_init(df_binder *binder, df_arena *arena, const df_signature *signature) {
  *binder = (df_binder){
      .env = arena->env,
      .signature = signature,
      .given = DF_NEW(arena, int64_t, signature->symbol_count),
      .symbols = DF_NEW(arena, int64_t, signature->symbol_count),
      .sources = DF_NEW(arena, const df_clue *, signature->symbol_count),
      .clue_entries = DF_NEW(arena, int64_t, signature->clue_entries),
  };
  if (df_failed(arena->env)) return false;
  for (int i = 0; i < signature->symbol_count; i++) binder->given[i] = DF_NO_VALUE;
  return true;
}

/* ---- Solving */

static int64_t scalar_of(const df_tensor *tensor) {
  int64_t value;
  memcpy(&value, tensor->data, sizeof value);
  return value;
}

typedef enum trust { TRUST_WHAT_MATTERS, TRUST_GIVEN_STRIDES, TRUST_DENSE_STRIDES } trust;

static bool observe(const df_clue *clue, const df_tensor *inputs, trust level, int64_t *value) {
  if (clue->kind == DF_CLUE_EQUALITY) return true;
  if (!inputs) return false;
  const df_tensor *tensor = &inputs[clue->input];
  if (clue->kind == DF_CLUE_SCALAR) {
    *value = scalar_of(tensor);
  } else if (!tensor->shape) {
    return false;
  } else if (clue->kind == DF_CLUE_SIZE) {
    *value = tensor->shape[clue->axis];
  } else {
    bool matters = tensor->shape[clue->axis] != 1 && !df_tensor_is_empty(tensor);
    if (!matters && level == TRUST_WHAT_MATTERS) return false;
    bool as_given = tensor->strides && (matters || level == TRUST_GIVEN_STRIDES);
    *value = as_given ? tensor->strides[clue->axis] : df_dense_stride(tensor, clue->axis);
  }
  return true;
}

/* The clue's one symbol without a value, if it is linear in that; else -1. */
static int sole_unknown(const df_binder *binder, const df_clue *clue) {
  if (clue->symbol >= 0) return binder->symbols[clue->symbol] == DF_NO_VALUE ? clue->symbol : -1;
  int unknown = -1;
  for (int i = 0; i < clue->symbols.count; i++) {
    int symbol = clue->symbols.items[i]->symbol;
    if (binder->symbols[symbol] != DF_NO_VALUE) continue;
    if (unknown >= 0 || !clue->linear[i]) return -1;
    unknown = symbol;
  }
  return unknown;
}

/* By how much the clue misses when the symbol is `trial`. */
static bool miss(const df_binder *binder, const df_clue *clue, int64_t observed, int symbol, int trial, int64_t *by) {
  binder->symbols[symbol] = trial;
  const int64_t *entries = binder->clue_entries;
  return df_formulas_evaluate(&clue->formulas, binder->symbols, binder->clue_entries) &&
         df_checked_sub(entries[clue->dim_entry], clue->other ? entries[clue->other_entry] : observed, by);
}

/* DF_NO_VALUE where every value would do, as in B * S with B at 0. */
static int64_t solve_clue(const df_binder *binder, const df_clue *clue, int64_t observed, int symbol, trust level) {
  if (clue->symbol >= 0) return df_max64(observed, 0);
  int64_t at_0, at_1, fall;
  if (!miss(binder, clue, observed, symbol, 0, &at_0) || !miss(binder, clue, observed, symbol, 1, &at_1) ||
      !df_checked_sub(at_0, at_1, &fall) || at_0 == INT64_MIN)
    return 0;
  if (fall) return df_max64(at_0 / fall, 0);
  return at_0 || (level != TRUST_WHAT_MATTERS && clue->kind == DF_CLUE_STRIDE) ? 0 : DF_NO_VALUE;
}

/* Returns how many symbols it found. A guess is taken only when nothing surer is left, so one at a time. */
static int follow_clues(df_binder *binder, const df_tensor *inputs, trust level, int missing) {
  int found = 0;
  for (int i = 0; i < binder->signature->clues.count && found < missing; i++) {
    const df_clue *clue = &binder->signature->clues.items[i];
    int symbol = sole_unknown(binder, clue);
    int64_t observed = 0;
    if (symbol < 0 || !observe(clue, inputs, level, &observed)) continue;
    binder->symbols[symbol] = solve_clue(binder, clue, observed, symbol, level);
    if (binder->symbols[symbol] == DF_NO_VALUE) continue;
    binder->sources[symbol] = clue;
    found++;
    if (level != TRUST_WHAT_MATTERS) break;
  }
  return found;
}

df_status df_binder_solve(df_binder *binder, const df_tensor *inputs, bool guess_dense, bool defers) {
  const df_symbol_list *needed = &binder->signature->needed;
  const df_symbol_source *sources = binder->signature->sources;
  int missing = 0;
  for (int i = 0; i < needed->count; i++) {
    int symbol = needed->items[i]->symbol;
    df_binder_learn(binder, symbol, defers && sources[symbol] == DF_FROM_DATA ? DF_NO_VALUE : binder->given[symbol]);
    missing += binder->symbols[symbol] == DF_NO_VALUE;
  }
  binder->guessed = false;
  for (int found = 1; missing && found; missing -= found) {
    if ((found = follow_clues(binder, inputs, TRUST_WHAT_MATTERS, missing))) continue;
    found = follow_clues(binder, inputs, guess_dense ? TRUST_DENSE_STRIDES : TRUST_GIVEN_STRIDES, missing);
    binder->guessed = true;
  }
  for (int i = 0; missing && i < needed->count; i++) {
    const df_atom *atom = needed->items[i];
    bool is_of_data = sources[atom->symbol] != DF_FROM_INPUTS;
    if (binder->symbols[atom->symbol] == DF_NO_VALUE && !(defers && is_of_data))
      return df_fail(binder->env, DF_ERROR_SHAPE, "symbol %s needs a value%s%s", atom->name,
                     inputs ? ": the inputs' sizes do not determine it" : "",
                     is_of_data ? "; it depends on data, so df_call_execute can find it" : "");
  }
  return binder->env->status;
}

void df_binder_learn(df_binder *binder, int symbol, int64_t value) {
  binder->symbols[symbol] = value;
  binder->sources[symbol] = NULL;
}

df_status df_binder_follow(df_binder *binder) {
  while (follow_clues(binder, NULL, TRUST_WHAT_MATTERS, binder->signature->symbol_count)) continue;
  return binder->env->status;
}

bool df_binder_knows(const df_binder *binder, const df_symbol_list *symbols) {
  for (int i = 0; i < symbols->count; i++)
    if (binder->symbols[symbols->items[i]->symbol] == DF_NO_VALUE) return false;
  return true;
}

/* ---- Messages */

static void print_source(df_text *text, const df_binder *binder, const df_clue *clue) {
  if (!clue) return;
  if (clue->kind == DF_CLUE_EQUALITY) {
    df_text_put(text, " (from ");
    df_dim_print(text, clue->dim);
    df_text_put(text, " == ");
    df_dim_print(text, clue->other);
    df_text_put(text, ")");
    return;
  }
  const char *title = binder->signature->ports[clue->input].title;
  if (clue->kind == DF_CLUE_SCALAR)
    df_text_printf(text, " (from %s)", title);
  else
    df_text_printf(text, " (from %saxis %d of %s)", clue->kind == DF_CLUE_STRIDE ? "the stride of " : "", clue->axis,
                   title);
}

static void note_source(const void *user, df_text *text, int symbol) {
  const df_binder *binder = user;
  print_source(text, binder, binder->sources[symbol]);
}

/* Ends the text with the value and source of each symbol of a dim, and makes it the failure. */
static df_status fail_with_values(const df_binder *binder, df_text *text, df_dim dim) {
  df_arena arena = {.env = binder->env};
  df_table seen = {0};
  df_symbol_list symbols = {0};
  df_symbols_of_dim(&arena, &seen, &symbols, dim);
  for (int i = 0; i < symbols.count; i++) {
    const df_atom *atom = symbols.items[i];
    df_text_printf(text, "%s %s is %" PRId64, i ? "," : ", where", atom->name, binder->symbols[atom->symbol]);
    print_source(text, binder, binder->sources[atom->symbol]);
  }
  df_fail(binder->env, DF_ERROR_SHAPE, "%s", df_text_string(text));
  df_text_free(text);
  df_arena_free(&arena);
  return binder->env->status;
}

/* `rule` is the dim that gives `expected`, or NULL. */
static df_status fail_mismatch(const df_binder *binder, const df_port *port, const char *what, int axis, int64_t given,
                               int64_t expected, df_dim rule) {
  df_text text = {.env = binder->env};
  df_text_printf(&text, "%s: %s", port->title, what);
  if (axis >= 0) df_text_printf(&text, " %d", axis);
  df_text_printf(&text, " is %" PRId64 ", but must be ", given);
  if (rule)
    df_dim_print(&text, rule);
  else
    df_text_printf(&text, "%" PRId64 ", for a dense tensor", expected);
  return fail_with_values(binder, &text, rule);
}

static const char *device_name(char name[32], int device) {
  snprintf(name, 32, "GPU %d", device);
  return device == DF_CPU ? "the CPU" : name;
}

/* ---- Checks */

static df_status check_kind(df_env *env, const df_port *port, const df_tensor *tensor) {
  char given[32], expected[32];
  if (tensor->device != port->device)
    return df_fail(env, DF_ERROR_ARGUMENT, "%s is on %s, but must be on %s", port->title,
                   device_name(given, tensor->device), device_name(expected, port->device));
  if (tensor->dtype != port->form.dtype)
    return df_fail(env, DF_ERROR_SHAPE, "%s has type %s, but the graph's is %s", port->title,
                   df_dtype_name(tensor->dtype), df_dtype_name(port->form.dtype));
  if (tensor->rank != port->form.rank)
    return df_fail(env, DF_ERROR_SHAPE, "%s has rank %d, but the graph's is %d", port->title, tensor->rank,
                   port->form.rank);
  if (port->equals >= 0 && !tensor->data) return df_fail(env, DF_ERROR_ARGUMENT, "%s has a null address", port->title);
  for (int axis = 0; tensor->shape && axis < tensor->rank; axis++)
    if (tensor->shape[axis] < 0)
      return df_fail(env, DF_ERROR_SHAPE, "%s: axis %d has the negative size %" PRId64, port->title, axis,
                     tensor->shape[axis]);
  return DF_OK;
}

df_status df_binder_check_kinds(const df_binder *binder, bool outputs, int count, const df_tensor *tensors) {
  const df_signature *signature = binder->signature;
  int first = outputs ? signature->input_count : 0;
  int expected = outputs ? signature->port_count - first : signature->input_count;
  const char *noun = outputs ? "output" : "input";
  if (count != expected)
    return df_fail(binder->env, DF_ERROR_ARGUMENT, "the graph has %d %s%s, but the call gives %d", expected, noun,
                   expected == 1 ? "" : "s", count);
  if (count && !tensors) return df_fail(binder->env, DF_ERROR_ARGUMENT, "the array of %ss is null", noun);
  for (int i = 0; i < count && !check_kind(binder->env, &signature->ports[first + i], &tensors[i]); i++) continue;
  return binder->env->status;
}

df_status df_binder_check_constraints(const df_binder *binder, const int64_t *entries) {
  for (int i = 0; i < binder->signature->checks.count; i++) {
    const df_check *check = &binder->signature->checks.items[i];
    if (entries[check->entry] || !df_binder_knows(binder, &check->symbols)) continue;
    df_check_sizes(binder->env, binder->signature->scope, binder->symbols, note_source, binder);
    return df_fail(binder->env, DF_ERROR_SHAPE, "the sizes break a constraint");
  }
  return binder->env->status;
}

static df_status check_layout(const df_binder *binder, const df_port *port, const df_tensor *given,
                              const df_tensor *expected) {
  const df_named_value *declared = port->declared;
  for (int axis = 0; axis < given->rank; axis++)
    if (given->shape[axis] != expected->shape[axis])
      return fail_mismatch(binder, port, "axis", axis, given->shape[axis], expected->shape[axis],
                           declared->value->shape[axis]);
  if ((!given->strides && !declared->strides) || df_tensor_is_empty(given)) return DF_OK;
  for (int axis = 0; axis < given->rank; axis++) {
    int64_t stride = given->strides ? given->strides[axis] : df_dense_stride(given, axis);
    if (given->shape[axis] != 1 && stride != expected->strides[axis])
      return fail_mismatch(binder, port, "the stride of axis", axis, stride, expected->strides[axis],
                           declared->strides ? declared->strides[axis] : NULL);
  }
  return DF_OK;
}

df_status df_binder_check_tensor(const df_binder *binder, const df_port *port, const int64_t *entries,
                                 const df_tensor *given, const df_tensor *expected) {
  if (port->equals >= 0 && scalar_of(given) != entries[port->equals])
    return fail_mismatch(binder, port, "its value", -1, scalar_of(given), entries[port->equals], port->declared->dim);
  if (given->shape && check_layout(binder, port, given, expected)) return binder->env->status;
  size_t size = df_dtype_size(given->dtype);
  bool aligned = port->device == DF_CPU || ((uintptr_t)given->data & (size - 1)) == 0;
  if ((given->data && aligned) || df_tensor_is_empty(expected)) return DF_OK;
  if (!given->data) return df_fail(binder->env, DF_ERROR_ARGUMENT, "%s has a null address", port->title);
  return df_fail(binder->env, DF_ERROR_ARGUMENT, "%s is not aligned to its %zu-byte elements", port->title, size);
}
