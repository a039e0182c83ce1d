/* Declares a group's inputs with the sizes that the survey inferred, so that they keep their relations. */
#include "onnxruntime/model.h"

#include <inttypes.h>

int known_elements(df_value inferred) {
  int count = 0;
  while (df_value_element(inferred, count)) count++;
  return count;
}

typedef struct declarer {
  job *work;
  arena *memory;
  df_scope *scope;
  bool *is_given; /* by symbol: it is the whole of a size or an element of some input */
} declarer;

static void note_given(const declarer *d, df_dim dim) {
  df_parts parts;
  if (df_dim_parts(d->scope, df_dim_simplify(d->scope, dim), &parts) == DF_OK && parts.kind == DF_PART_SYMBOL)
    d->is_given[parts.value] = true;
}

static bool has_only_given_symbols(const declarer *d, df_dim dim) {
  df_parts parts;
  if (df_dim_parts(d->scope, dim, &parts) != DF_OK) return false;
  if (parts.kind == DF_PART_SYMBOL) return d->is_given[parts.value];
  return parts.kind == DF_PART_NUMBER || (has_only_given_symbols(d, parts.a) && has_only_given_symbols(d, parts.b));
}

/* A formula is kept where the group's inputs give its symbols. Any other is put in braces, which makes it a name. */
static size declare_size(const declarer *d, df_dim dim, bool may_be_negative) {
  int64_t number;
  dim = df_dim_simplify(d->scope, dim);
  if (df_dim_is_constant(dim, &number)) return (size){.number = number};
  const char *text = df_dim_text(d->scope, dim);
  if (!text) return (size){.text = ""};
  bool is_kept = has_only_given_symbols(d, dim);
  if (may_be_negative) text = job_print(d->work, &d->work->scratch, "(%s) + %" PRId64, text, SIGNED_BIAS);
  return (size){job_print(d->work, d->memory, is_kept ? "%s" : "{%s}", text), may_be_negative ? SIGNED_BIAS : 0};
}

static void declare_input(const declarer *d, port *input) {
  df_value inferred = input->original->inferred;
  input->type.rank = df_value_rank(inferred);
  input->type.shape = NEW(d->work, d->memory, size, input->type.rank);
  if (input->element_count) input->elements = NEW(d->work, d->memory, size, input->element_count);
  if (d->work->status) return;
  for (int axis = 0; axis < input->type.rank; axis++)
    input->type.shape[axis] = declare_size(d, df_value_shape(inferred)[axis], false);
  for (int i = 0; i < input->element_count; i++) {
    df_dim element = df_value_element(inferred, i);
    input->elements[i] = declare_size(d, element, !df_proves(d->scope, element, DF_GE, df_dim_constant(d->scope, 0)));
  }
}

void declare_inputs(job *work, df_graph *survey, model *nodes) {
  df_scope *scope = df_graph_scope(survey);
  declarer d = {work, &nodes->memory, scope, SCRATCH(work, bool, df_scope_symbol_count(scope))};
  if (work->status) return;
  for (port *input = nodes->inputs; input < nodes->inputs + nodes->input_count; input++) {
    df_value inferred = input->original->inferred;
    input->element_count = input->original->holds_sizes ? known_elements(inferred) : 0;
    for (int axis = 0; axis < df_value_rank(inferred); axis++) note_given(&d, df_value_shape(inferred)[axis]);
    for (int i = 0; i < input->element_count; i++) note_given(&d, df_value_element(inferred, i));
  }
  for (int i = 0; i < nodes->input_count; i++) declare_input(&d, &nodes->inputs[i]);
}
