/* Writing a model back with the shapes that were inferred. The decoded model is shared, so whatever changes is copied
 * first; a copy keeps the fields that the schema does not name. */
#include "formats/onnx/import.h"

#include <string.h>

typedef struct annotator {
  df_graph *graph;
  df_arena arena;
} annotator;

/* A copy of `original`, or an empty message where that is NULL. */
static void *editable(annotator *a, const ProtobufCMessageDescriptor *type, const void *original) {
  if (original) return df_arena_copy(&a->arena, original, 1, type->sizeof_message);
  void *message = df_arena_allocate(&a->arena, 1, type->sizeof_message);
  if (message) protobuf_c_message_init(type, message);
  return message;
}

/* Replaces the message in a singular field, which the schema declares as repeated, by an editable one. */
#define EDIT(a, parent, field, type)                                                                                   \
  edit_field(a, &df_onnx__##type##__descriptor, (parent)->n_##field ? (parent)->field[0] : NULL, &(parent)->n_##field, \
             &(parent)->field)

static void *edit_field(annotator *a, const ProtobufCMessageDescriptor *type, const void *original, size_t *count,
                        void *field) {
  void *message = editable(a, type, original);
  void *list = df_arena_copy(&a->arena, &message, 1, sizeof message);
  if (!list) return NULL;
  *count = 1;
  memcpy(field, &list, sizeof list);
  return message;
}

/* An input keeps the sizes that it names, and gains names for the others. A size too long to read is left unnamed. */
static DfOnnx__Dim *write_size(annotator *a, const DfOnnx__Dim *original, df_dim size, bool is_input) {
  DfOnnx__Dim *dim = editable(a, &df_onnx__dim__descriptor, original);
  if (!dim || (is_input && (*dim->text || (dim->has_value && dim->value >= 0)))) return dim;
  df_scope *scope = a->graph->scope;
  if (!is_input) size = df_dim_simplify(scope, size);
  dim->has_value = df_dim_is_constant(size, &dim->value);
  bool has_text = size && !dim->has_value && size->size <= DF_LONGEST_WRITTEN_OUT;
  dim->text = has_text ? (char *)df_dim_text(scope, size) : df_onnx__dim__text__default_value;
  return dim;
}

/* `original` may be NULL. Returns it as it is where there is nothing to say of the value. */
static onnx_info *annotate(annotator *a, onnx_info *original, char *name, bool is_input) {
  df_value value = df_graph_find(a->graph, name);
  const DfOnnx__Type *given = original && original->n_type ? original->type[0] : NULL;
  bool other_kind =
      given && !given->n_tensor && (given->n_sequence || given->n_optional || given->base.n_unknown_fields);
  if (!value || value->rank == DF_UNKNOWN_RANK || other_kind) return original;
  if (value->dtype == DF_NO_DTYPE && !df_onnx_tensor_type(original)) return original;
  onnx_info *info = editable(a, &df_onnx__info__descriptor, original);
  DfOnnx__Type *type = info ? EDIT(a, info, type, type) : NULL;
  onnx_tensor_type *tensor = type ? EDIT(a, type, tensor, tensor_type) : NULL;
  DfOnnx__Shape *shape = tensor ? EDIT(a, tensor, shape, shape) : NULL;
  DfOnnx__Dim **dims = DF_NEW(&a->arena, DfOnnx__Dim *, value->rank);
  if (!shape || !dims) return NULL;
  info->name = name;
  if (value->dtype != DF_NO_DTYPE) {
    tensor->has_element_type = true;
    tensor->element_type = df_onnx_element_type(value->dtype);
  }
  for (int i = 0; i < value->rank; i++)
    dims[i] = write_size(a, shape->n_dims == (size_t)value->rank ? shape->dims[i] : NULL, value->shape[i], is_input);
  shape->n_dims = (size_t)value->rank;
  shape->dims = dims;
  return info;
}

/* Enters each name in `done`. */
static onnx_info **annotate_each(annotator *a, size_t count, onnx_info **infos, bool are_inputs, df_table *done) {
  onnx_info **annotated = DF_NEW(&a->arena, onnx_info *, count);
  for (size_t i = 0; annotated && i < count; i++) {
    annotated[i] = annotate(a, infos[i], infos[i]->name, are_inputs);
    df_table_set(done, &a->arena, infos[i]->name, strlen(infos[i]->name), infos[i]);
  }
  return annotated;
}

static void annotate_graph(annotator *a, onnx_graph *body) {
  df_table done = {0};
  body->inputs = annotate_each(a, body->n_inputs, body->inputs, true, &done);
  body->outputs = annotate_each(a, body->n_outputs, body->outputs, false, &done);
  onnx_info **existing = annotate_each(a, body->n_annotations, body->annotations, false, &done);
  DF_LIST(onnx_info *) all = {0};
  for (size_t i = 0; existing && i < body->n_annotations; i++) (void)DF_PUSH(&a->arena, &all, existing[i]);
  for (size_t i = 0; i < body->n_nodes; i++)
    for (size_t j = 0; j < body->nodes[i]->n_outputs && strcmp(body->nodes[i]->op, "Optional") != 0; j++) {
      char *name = body->nodes[i]->outputs[j];
      onnx_info *info = df_table_find(&done, name, strlen(name)) ? NULL : annotate(a, NULL, name, false);
      if (info) (void)DF_PUSH(&a->arena, &all, info);
    }
  body->n_annotations = (size_t)all.count;
  body->annotations = all.items;
}

static char *pack(df_env *env, const DfOnnx__Model *root, size_t *length) {
  size_t size = protobuf_c_message_get_packed_size(&root->base);
  if (size > INT32_MAX) df_fail(env, DF_ERROR_LIMIT, "the annotated model is past the 2 GB that an ONNX file can hold");
  uint8_t *bytes = df_failed(env) ? NULL : df_allocate(env, size, 1);
  if (bytes) *length = protobuf_c_message_pack(&root->base, bytes);
  return (char *)bytes;
}

char *df_shapes_onnx(df_graph *graph, size_t *length) {
  if (!graph) return NULL;
  const onnx_reading *reading = df_onnx_reading_of(graph);
  const onnx_model *model = reading ? reading->model : NULL;
  if (!length) df_fail(graph->env, DF_ERROR_ARGUMENT, "df_shapes_onnx: `length` is NULL");
  if (!model) df_fail(graph->env, DF_ERROR_ARGUMENT, "only a graph that was read from ONNX can be written as ONNX");
  if (!length || !model || df_failed(graph->env)) return NULL;
  annotator a = {graph, {.env = graph->env}};
  DfOnnx__Model root = *model->root;
  onnx_graph *body = EDIT(&a, &root, graph, graph);
  if (body) annotate_graph(&a, body);
  char *bytes = df_failed(graph->env) ? NULL : pack(graph->env, &root, length);
  df_arena_free(&a.arena);
  return bytes;
}
