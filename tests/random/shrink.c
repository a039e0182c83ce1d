/* Makes a failing case smaller, one edit at a time, for as long as it still fails. */
#include "random.h"

#include <stdio.h>
#include <string.h>

typedef struct shrinker {
  program *code;
  trial *failing;
  bool (*fails)(const program *code, const trial *attempt);
  df_context *context;
  program edited;
} shrinker;

static bool attempt(shrinker *work, trial setting) {
  program *edited = &work->edited;
  for (int i = edited->count - 1; i >= 0; i--)
    if (!edited->statements[i].output && !is_used(edited, i)) edited->statements[i].kind = UNUSED;
  df_graph *graph = program_parse(work->context, edited);
  df_context_clear(work->context);
  bool better = df_graph_output_count(graph) && largest_value(graph, setting.sizes) >= 0 &&
                largest_value(graph, setting.sizes) < 1 << 24 && work->fails(edited, &setting);
  df_graph_free(graph);
  if (better) *work->failing = setting;
  if (better) *work->code = *edited;
  *edited = *work->code;
  return better;
}

/* Drops an output, or has its operands be outputs in its place. */
static bool shorten(shrinker *work, int index) {
  for (int operands = 0; work->code->statements[index].output && operands < 2; operands++) {
    work->edited.statements[index].output = false;
    for (int i = 0; operands && i < index; i++)
      work->edited.statements[i].output |= mentions(&work->code->statements[index], i);
    if (attempt(work, *work->failing)) return true;
  }
  return false;
}

static bool has_strided_output(const program *code) {
  bool found = false;
  for (int i = 0; i < code->count; i++) found |= code->statements[i].output && code->statements[i].strides[0];
  return found;
}

/* Makes a value an input, or another name for one of its operands. */
static bool simplify(shrinker *work, int index) {
  statement *line = &work->edited.statements[index];
  if (line->kind != EXPRESSION && line->kind != OPAQUE) return false;
  df_graph *graph = program_parse(work->context, work->code);
  df_value value = program_value(graph, index);
  line->kind = INPUT;
  write_type(line->text, graph, value->dtype, value->rank, value->shape);
  df_graph_free(graph);
  if (attempt(work, *work->failing)) return true;
  bool is_alias = line->kind == EXPRESSION && line->text[0] == 'v' && !strpbrk(line->text, "[( ");
  /* Another name may bring another shape, which an output's strides would not fit. */
  for (int i = 0; !is_alias && !has_strided_output(work->code) && i < index; i++) {
    if (!mentions(line, i)) continue;
    line->kind = EXPRESSION;
    snprintf(line->text, sizeof line->text, "v%d", i);
    if (attempt(work, *work->failing)) return true;
  }
  return false;
}

static void simplify_trial(shrinker *work) {
  trial plain = *work->failing;
  plain.misaligned = plain.specials = false;
  plain.whole = true;
  work->edited.reprinted = false;
  attempt(work, plain);
  work->edited.fixed = false;
  attempt(work, *work->failing);
  for (int i = 0; i < work->code->count; i++) {
    if (work->code->statements[i].kind == UNUSED || !work->code->statements[i].strides[0]) continue;
    work->edited.statements[i].strides[0] = '\0';
    attempt(work, *work->failing);
  }
  for (int i = 0; i < SYMBOL_COUNT; i++) {
    trial smaller = *work->failing;
    smaller.sizes[i] = 2;
    if (work->failing->sizes[i] > 2) attempt(work, smaller);
  }
}

void shrink(program *code, trial *failing, bool (*fails)(const program *code, const trial *attempt)) {
  shrinker work = {.code = code, .failing = failing, .fails = fails, .context = df_context_new(NULL), .edited = *code};
  simplify_trial(&work);
  for (bool changed = true; changed;) {
    changed = false;
    for (int i = code->count - 1; i >= 0; i--) changed |= shorten(&work, i);
    for (int i = code->count - 1; i >= 0; i--) changed |= simplify(&work, i);
  }
  simplify_trial(&work);
  df_context_free(work.context);
}
