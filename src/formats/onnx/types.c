/* The types that a file declares: those of its inputs, which make the symbols, and its notes on other values. */
#include "formats/onnx/notes.h"
#include "formats/pins.h"

#include <stdio.h>
#include <string.h>

/* The sequence that a value is declared as, perhaps within an optional; or NULL. */
static const DfOnnx__SequenceType *declared_sequence(const onnx_info *info) {
  const DfOnnx__Type *type = info && info->n_type ? info->type[0] : NULL;
  if (type && type->n_optional && type->optional[0]->n_content && type->optional[0]->content[0]->n_sequence)
    return type->optional[0]->content[0]->sequence[0];
  return type && type->n_sequence ? type->sequence[0] : NULL;
}

/* The tensor that a value is declared as, or that its optional or its sequence holds. */
static const onnx_tensor_type *declared_tensor(const onnx_info *info) {
  const DfOnnx__Type *type = info && info->n_type ? info->type[0] : NULL;
  const DfOnnx__SequenceType *sequence = declared_sequence(info);
  if (sequence) return sequence->n_item && sequence->item[0]->n_tensor ? sequence->item[0]->tensor[0] : NULL;
  if (type && type->n_optional && type->optional[0]->n_content && type->optional[0]->content[0]->n_tensor)
    return type->optional[0]->content[0]->tensor[0];
  return df_onnx_tensor_type(info);
}

static const DfOnnx__Shape *declared_shape(const onnx_info *info) {
  const onnx_tensor_type *type = declared_tensor(info);
  return type && type->n_shape ? type->shape[0] : NULL;
}

static df_dim size_named(const onnx_importer *importer, const char *text, size_t length) {
  return df_table_find(&importer->sizes, text, length);
}

static df_dim name_size(onnx_importer *importer, const char *text, df_dim size) {
  return size && df_table_set(&importer->sizes, &importer->arena, text, strlen(text), size) ? size : NULL;
}

static bool is_nameless(const char *text) {
  return !*text || !strcmp(text, "-1") || !strcmp(text, "?") || !strcmp(text, "*") || !strcmp(text, "None");
}

/* `name` and `axis` name the symbol for a size that has no name. */
static df_dim read_size(onnx_importer *importer, const DfOnnx__Dim *dim, const char *name, size_t axis) {
  df_scope *scope = importer->graph->scope;
  if (dim->has_value && dim->value >= 0) return df_dim_constant(scope, dim->value);
  if (is_nameless(dim->text)) {
    char hint[80];
    snprintf(hint, sizeof hint, "%.50s_dim%zu", name, axis);
    return df_dim_fresh(scope, hint);
  }
  df_dim size = size_named(importer, dim->text, strlen(dim->text));
  return size ? size : name_size(importer, dim->text, df_dim_fresh(scope, dim->text));
}

/* ---- Inputs */

#define WORD_CHARACTERS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_"

static bool is_word(const char *text) { return !text[strspn(text, WORD_CHARACTERS)]; }

/* "batch-size" is a name, unless `batch` is a size of its own or a number follows. */
static bool is_formula(const onnx_importer *importer, const char *text) {
  size_t first = strspn(text, WORD_CHARACTERS);
  bool hyphenated = text[first] == '-' && !text[strspn(text, WORD_CHARACTERS "-")];
  return !hyphenated || size_named(importer, text, first) || strspn(text + first + 1, "0123456789");
}

/* Whether the inputs' sizes give all of a formula's symbols: each is a dim of its own, but for one that can be solved
 * for. `height*width` alone gives neither. */
static bool is_solvable(df_scope *scope, const char *text) {
  int known = df_scope_symbol_count(scope);
  df_scope *trial = df_scope_new(scope);
  df_dim formula = trial ? df_dim_try_parse(trial, text) : NULL;
  bool solvable = formula && formula->newest >= 0 && df_scope_symbol_count(trial) <= known + 1;
  for (int i = 0; solvable && i < formula->term_count; i++)
    for (int k = 0; k < formula->terms[i].degree; k++) {
      const df_atom *atom = formula->terms[i].atoms[k];
      solvable &= atom->newest < known || (atom->kind == DF_ATOM_SYMBOL && formula->terms[i].degree == 1);
    }
  df_scope_free(trial);
  return solvable;
}

/* Single words go first and formulas second, so that they keep their symbols' names from any made-up ones. */
static void parse_sizes(onnx_importer *importer, const onnx_info *input, bool words) {
  df_scope *scope = importer->graph->scope;
  const DfOnnx__Shape *shape = declared_shape(input);
  for (size_t i = 0; shape && i < shape->n_dims; i++) {
    const char *text = shape->dims[i]->text;
    if (is_nameless(text) || is_word(text) != words || !is_formula(importer, text)) continue;
    if (size_named(importer, text, strlen(text)) || !is_solvable(scope, text)) continue;
    if (words || df_onnx_trusts(importer, ONNX_TRUST_FORMULAS))
      name_size(importer, text, df_dim_try_parse(scope, text));
  }
}

/* Its items agree in each size that has a number or a name. */
static df_value declare_sequence(onnx_importer *importer, const onnx_info *input, df_type item) {
  const DfOnnx__Shape *shape = declared_shape(input);
  for (int i = 0; i < item.rank; i++) {
    const DfOnnx__Dim *dim = shape->dims[i];
    if ((dim->has_value && dim->value >= 0) || !is_nameless(dim->text)) item.shape[i] = read_size(importer, dim, "", 0);
  }
  char hint[80];
  snprintf(hint, sizeof hint, "%.50s_length", input->name);
  df_dim length = df_dim_fresh(importer->graph->scope, hint);
  return df_onnx_add_note(importer, df_input(importer->graph, input->name, DF_NO_DTYPE, 1, &length, NULL),
                          (onnx_note){.kind = ONNX_SEQUENCE, .item = item});
}

static df_value declare_input(onnx_importer *importer, const onnx_info *input) {
  const onnx_tensor_type *type = declared_tensor(input);
  const DfOnnx__Shape *shape = declared_shape(input);
  if (shape && shape->n_dims > DF_MAX_RANK)
    return df_graph_fail(importer->graph, DF_ERROR_LIMIT, "its rank of %zu is past the limit of %d", shape->n_dims,
                         DF_MAX_RANK);
  df_type declared = {df_onnx_dtype(type ? type->element_type : 0), shape ? (int)shape->n_dims : DF_UNKNOWN_RANK, {0}};
  if (declared_sequence(input)) return declare_sequence(importer, input, declared);
  for (int i = 0; i < declared.rank; i++)
    declared.shape[i] = read_size(importer, shape->dims[i], input->name, (size_t)i);
  df_value pinned = df_pinned_input(importer->graph, &importer->reading->options, input->name, &declared);
  if (pinned) return pinned;
  onnx_note note = {.element_type = type ? type->element_type : 0};
  if (df_onnx_narrow_type(note.element_type)) note.kind = ONNX_NARROW;
  return df_onnx_add_note(
      importer, df_input(importer->graph, input->name, declared.dtype, declared.rank, declared.shape, NULL), note);
}

/* The names of the initializers that stand, since no tensor is to be given in their place. */
static df_table find_constants(onnx_importer *importer, const onnx_graph *body) {
  const df_load_options *options = &importer->reading->options;
  df_table constant = {0}, inputs = {0};
  for (size_t i = 0; i < body->n_initializers + body->n_sparse_initializers; i++) {
    const char *name = i < body->n_initializers
                           ? body->initializers[i]->name
                           : df_onnx_sparse_name(body->sparse_initializers[i - body->n_initializers]);
    df_table_set(&constant, &importer->arena, name, strlen(name), body);
  }
  for (size_t i = 0; options->given_input_count && i < body->n_inputs; i++)
    df_table_set(&inputs, &importer->arena, body->inputs[i]->name, strlen(body->inputs[i]->name), body);
  for (int i = 0; i < options->given_input_count; i++) {
    const char *name = options->given_inputs[i];
    if (!df_table_find(&inputs, name, strlen(name)))
      df_fail(importer->env, DF_ERROR_ARGUMENT, "the model has no input '%.200s'", name);
    df_table_set(&constant, &importer->arena, name, strlen(name), NULL);
  }
  return constant;
}

void df_onnx_list_defaults(onnx_importer *importer, const onnx_graph *body) {
  for (size_t i = 0; i < body->n_inputs; i++) {
    df_named_value input = {.name = body->inputs[i]->name};
    input.value = df_graph_find(importer->graph, input.name);
    if (input.value && input.value->kind != DF_NODE_INPUT && !df_is_pinned(&importer->reading->options, input.name))
      (void)DF_PUSH(&importer->graph->arena, &importer->reading->defaults, input);
  }
}

void df_onnx_declare_inputs(onnx_importer *importer, const onnx_graph *body) {
  df_table constant = find_constants(importer, body);
  for (int pass = 0; pass < 3; pass++)
    for (size_t i = 0; i < body->n_inputs && !df_failed(importer->env); i++) {
      const onnx_info *input = body->inputs[i];
      if (df_table_find(&constant, input->name, strlen(input->name)) &&
          !df_is_pinned(&importer->reading->options, input->name))
        continue;
      if (pass < 2)
        parse_sizes(importer, input, pass == 0);
      else
        declare_input(importer, input);
      df_fail_within(importer->env, "input '%.200s': ", input->name);
    }
}

/* ---- Annotations */

/* A formula counts only if all its symbols are known already. */
static void parse_known_formula(onnx_importer *importer, const char *text) {
  df_scope *scope = importer->graph->scope;
  if (is_nameless(text) || size_named(importer, text, strlen(text))) return;
  df_scope *trial = df_scope_new(scope);
  bool known = trial && df_dim_try_parse(trial, text) && df_scope_symbol_count(trial) == df_scope_symbol_count(scope);
  df_scope_free(trial);
  if (known) name_size(importer, text, df_dim_try_parse(scope, text));
}

void df_onnx_use_annotation(const onnx_frame *frame, const char *name, df_type *type) {
  onnx_importer *importer = frame->importer;
  const onnx_info *info = df_table_find(&frame->annotations, name, strlen(name));
  const onnx_tensor_type *declared = df_onnx_tensor_type(info);
  const DfOnnx__Shape *shape = declared_shape(info);
  bool gives_rank = type->rank == DF_UNKNOWN_RANK && shape && shape->n_dims <= DF_MAX_RANK;
  if (!declared || (type->dtype != DF_NO_DTYPE && !gives_rank)) return;
  if (!df_onnx_trusts(importer, ONNX_TRUST_ANNOTATED_TYPES)) return;
  if (type->dtype == DF_NO_DTYPE) type->dtype = df_onnx_dtype(declared->element_type);
  if (!gives_rank) return;
  type->rank = (int)shape->n_dims;
  for (size_t i = 0; i < shape->n_dims; i++) {
    type->shape[i] = NULL;
    if (!df_onnx_trusts(importer, ONNX_TRUST_ANNOTATED_SIZES)) continue;
    parse_known_formula(importer, shape->dims[i]->text);
    type->shape[i] = read_size(importer, shape->dims[i], name, i);
  }
}
