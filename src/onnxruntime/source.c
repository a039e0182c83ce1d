/* Reading ONNX Runtime's graph, and writing each node as ONNX again. */
#include "onnxruntime/source.h"

#include <search.h>
#include <string.h>

/* A subgraph's weights are copied into its node. Past this the importer is not shown the node. */
enum { MOST_SUBGRAPH_BYTES = 1 << 24 };

df_dtype dtype_of(int element) {
  static const df_dtype dtypes[] = {
      [1] = DF_F32,  [2] = DF_U8,   [3] = DF_I8,   [4] = DF_U16,  [5] = DF_I16,  [6] = DF_I32,   [7] = DF_I64,
      [9] = DF_BOOL, [10] = DF_F16, [11] = DF_F64, [12] = DF_U32, [13] = DF_U64, [16] = DF_BF16,
  };
  return element >= 0 && (size_t)element < sizeof dtypes / sizeof *dtypes ? dtypes[element] : DF_NO_DTYPE;
}

/* Declares `items` and `count`, for one of the lists that come by a pair of functions. On failure it is empty. */
#define READ_LIST(Item, items, count, owner, Owner, List)                                                              \
  size_t count = 0;                                                                                                    \
  const Item **items = ORT(work, Owner##_GetNum##List, owner, &count) ? SCRATCH(work, const Item *, count) : NULL;     \
  if (work->status || (count && !ORT(work, Owner##_Get##List, owner, items, count))) count = 0

/* ---- Values */

static const char *name_of(job *work, const OrtValueInfo *info) {
  const char *name = "";
  return info && ORT(work, GetValueInfoName, info, &name) ? name : "";
}

static tensor_type read_type(job *work, const OrtTensorTypeAndShapeInfo *info) {
  int element = 0;
  size_t rank = 0;
  (void)(ORT(work, GetTensorElementType, info, &element) && ORT(work, GetDimensionsCount, info, &rank));
  size *shape = SCRATCH(work, size, rank);
  int64_t *numbers = SCRATCH(work, int64_t, rank);
  const char **names = SCRATCH(work, const char *, rank);
  if (!ORT(work, GetDimensions, info, numbers, rank) || !ORT(work, GetSymbolicDimensions, info, names, rank))
    return (tensor_type){.rank = -1};
  for (size_t i = 0; i < rank; i++) shape[i] = (size){numbers[i] >= 0 ? NULL : names[i] ? names[i] : "", numbers[i]};
  return (tensor_type){element, (int)rank, shape};
}

tensor_type read_tensor_type(job *work, const OrtValue *tensor) {
  OrtTensorTypeAndShapeInfo *info = NULL;
  if (!ORT(work, GetTensorTypeAndShape, tensor, &info)) return (tensor_type){.rank = -1};
  tensor_type type = read_type(work, info);
  ort.ReleaseTensorTypeAndShapeInfo(info);
  return type;
}

/* Release 1.23 gives a scalar and an unknown rank alike. There a graph's input is taken for a scalar, and what a node
 * gives for unknown. A run that shows otherwise gets a plan of its own. */
static tensor_type declared_type(job *work, const OrtValueInfo *info, bool is_computed) {
  const OrtTypeInfo *declared = NULL;
  const OrtTensorTypeAndShapeInfo *tensor = NULL;
  OrtStatus *untyped = ort.GetValueInfoTypeInfo(info, &declared);
  ort.ReleaseStatus(untyped);
  if (untyped || !declared || !ORT(work, CastTypeInfoToTensorInfo, declared, &tensor) || !tensor)
    return (tensor_type){.rank = -1};
  tensor_type type = read_type(work, tensor);
  bool has_shape = ort.TensorTypeAndShape_HasShape ? ort.TensorTypeAndShape_HasShape(tensor) : !is_computed;
  if ((!type.rank && !has_shape) || type.rank > DF_MAX_RANK) type.rank = -1;
  return type;
}

/* A constant that cannot be read here is taken for a value of an unknown type. */
static void read_constant(job *work, const OrtValue *tensor, value *constant) {
  constant->type = (tensor_type){.rank = -1};
  if (!tensor || ort.MemoryDevice_GetDeviceType(ort.Value_GetMemoryDevice(tensor)) != MEMORY_CPU) return;
  tensor_type type = read_tensor_type(work, tensor);
  if (type.element == ELEMENT_STRING || type.rank > DF_MAX_RANK) return;
  constant->type = type;
  constant->is_constant =
      ORT(work, GetTensorData, tensor, &constant->data) && ORT(work, GetTensorSizeInBytes, tensor, &constant->length);
}

static value read_value(job *work, const OrtValueInfo *info, bool is_computed) {
  value read = {.name = name_of(work, info), .type = declared_type(work, info, is_computed)};
  bool is_constant = false;
  const OrtValue *tensor = NULL;
  if (ORT(work, ValueInfo_IsConstantInitializer, info, &is_constant) && is_constant &&
      ORT(work, ValueInfo_GetInitializerValue, info, &tensor))
    read_constant(work, tensor, &read);
  return read;
}

/* ---- Nodes as ONNX. Each returns false for what cannot be written. */

static bool put_node(wire *out, const OrtNode *handle);

static bool put_constant(wire *out, int field, const value *constant) {
  if (!constant->is_constant || out->length + constant->length > MOST_SUBGRAPH_BYTES) return false;
  put_tensor(out, field, constant->name, &constant->type, constant->data, constant->length, NULL);
  return true;
}

static bool put_tensor_attribute(wire *out, const OrtOpAttr *attribute) {
  OrtValue *tensor = NULL;
  value constant = {.name = ""};
  ort.ReleaseStatus(ort.OpAttr_GetTensorAttributeAsOrtValue(attribute, &tensor));
  read_constant(out->work, tensor, &constant);
  bool written = put_constant(out, SETTING_TENSOR, &constant);
  ort.ReleaseValue(tensor);
  return written;
}

static void put_plain_attribute(wire *out, const OrtOpAttr *attribute, int kind) {
  size_t length = 0;
  ort.ReleaseStatus(ort.ReadOpAttr(attribute, kind, NULL, 0, &length)); /* it fails, and gives the length */
  char *data = SCRATCH(out->work, char, length + 1);
  if (!data || (length && !ORT(out->work, ReadOpAttr, attribute, kind, data, length, &length))) return;
  const int64_t *integers = (const int64_t *)data;
  const float *reals = (const float *)data;
  switch (kind) {
  case ATTRIBUTE_INTEGER: put_integer(out, SETTING_INTEGER, *integers); break;
  case ATTRIBUTE_REAL: put_real(out, SETTING_REAL, *reals); break;
  case ATTRIBUTE_TEXT: put_bytes(out, SETTING_TEXT, data, length); break;
  case ATTRIBUTE_INTEGERS:
    for (size_t i = 0; i < length / sizeof *integers; i++) put_integer(out, SETTING_INTEGERS, integers[i]);
    break;
  case ATTRIBUTE_REALS:
    for (size_t i = 0; i < length / sizeof *reals; i++) put_real(out, SETTING_REALS, reals[i]);
    break;
  default:
    for (const char *text = data; text < data + length; text += strlen(text) + 1) put_text(out, SETTING_TEXTS, text);
  }
}

/* ONNX's number for each of ONNX Runtime's kinds of attribute. */
static const int onnx_kinds[] = {
    [ATTRIBUTE_REAL] = 1,  [ATTRIBUTE_INTEGER] = 2, [ATTRIBUTE_TEXT] = 3,     [ATTRIBUTE_TENSOR] = 4,
    [ATTRIBUTE_GRAPH] = 5, [ATTRIBUTE_REALS] = 6,   [ATTRIBUTE_INTEGERS] = 7, [ATTRIBUTE_TEXTS] = 8};

static bool put_attribute(wire *out, const OrtOpAttr *attribute) {
  const char *name;
  int kind = 0;
  ort.ReleaseStatus(ort.OpAttr_GetType(attribute, &kind)); /* it fails for a kind that has no accessor */
  if (kind == ATTRIBUTE_GRAPH) return true;
  if (kind < ATTRIBUTE_INTEGER || kind > ATTRIBUTE_TENSOR || !ORT(out->work, OpAttr_GetName, attribute, &name))
    return false;
  size_t opened = open_message(out, NODE_ATTRIBUTE);
  put_text(out, SETTING_NAME, name);
  put_integer(out, SETTING_KIND, onnx_kinds[kind]);
  if (kind != ATTRIBUTE_TENSOR)
    put_plain_attribute(out, attribute, kind);
  else if (!put_tensor_attribute(out, attribute))
    return false;
  close_message(out, opened);
  return true;
}

static void put_declarations(wire *out, int field, size_t count, const OrtValueInfo **infos) {
  for (size_t i = 0; i < count; i++) {
    tensor_type type = declared_type(out->work, infos[i], field == GRAPH_OUTPUT);
    put_info(out, field, name_of(out->work, infos[i]), &type);
  }
}

static bool put_subgraph(wire *out, const OrtGraph *graph) {
  job *work = out->work;
  READ_LIST(OrtValueInfo, inputs, input_count, graph, Graph, Inputs);
  READ_LIST(OrtValueInfo, outputs, output_count, graph, Graph, Outputs);
  READ_LIST(OrtValueInfo, initializers, initializer_count, graph, Graph, Initializers);
  READ_LIST(OrtNode, nodes, node_count, graph, Graph, Nodes);
  put_declarations(out, GRAPH_INPUT, input_count, inputs);
  put_declarations(out, GRAPH_OUTPUT, output_count, outputs);
  for (size_t i = 0; i < node_count; i++) {
    size_t opened = open_message(out, GRAPH_NODE);
    if (!put_node(out, nodes[i])) return false;
    close_message(out, opened);
  }
  for (size_t i = 0; i < initializer_count; i++) {
    value constant = read_value(work, initializers[i], false);
    if (!put_constant(out, GRAPH_INITIALIZER, &constant)) return false;
  }
  return true;
}

static bool put_subgraphs(wire *out, const OrtNode *handle) {
  size_t count = 0;
  if (!ORT(out->work, Node_GetNumSubgraphs, handle, &count) || !count) return true;
  const OrtGraph **graphs = SCRATCH(out->work, const OrtGraph *, count);
  const char **names = SCRATCH(out->work, const char *, count);
  if (!ORT(out->work, Node_GetSubgraphs, handle, graphs, count, names)) return false;
  for (size_t i = 0; i < count; i++) {
    size_t attribute = open_message(out, NODE_ATTRIBUTE);
    put_text(out, SETTING_NAME, names[i]);
    put_integer(out, SETTING_KIND, onnx_kinds[ATTRIBUTE_GRAPH]);
    size_t graph = open_message(out, SETTING_GRAPH);
    if (!put_subgraph(out, graphs[i])) return false;
    close_message(out, graph);
    close_message(out, attribute);
  }
  return true;
}

const char **read_names(job *work, const OrtNode *handle, bool outputs, size_t *count) {
  READ_LIST(OrtValueInfo, given, given_count, handle, Node, Outputs);
  READ_LIST(OrtValueInfo, taken, taken_count, handle, Node, Inputs);
  *count = outputs ? given_count : taken_count;
  const char **names = SCRATCH(work, const char *, *count);
  if (!names) *count = 0;
  for (size_t i = 0; i < *count; i++) names[i] = name_of(work, outputs ? given[i] : taken[i]);
  return names;
}

static bool put_node(wire *out, const OrtNode *handle) {
  job *work = out->work;
  const char *op, *domain, *provider = NULL;
  if (!ORT(work, Node_GetOperatorType, handle, &op) || !ORT(work, Node_GetDomain, handle, &domain) ||
      !ORT(work, Node_GetEpName, handle, &provider) || (provider && *provider))
    return false;
  put_text(out, NODE_OP, op);
  put_text(out, NODE_DOMAIN, domain);
  for (int field = NODE_INPUT; field <= NODE_OUTPUT; field++) {
    size_t count;
    const char **names = read_names(work, handle, field == NODE_OUTPUT, &count);
    for (size_t i = 0; i < count; i++) put_text(out, field, names[i]);
  }
  READ_LIST(OrtOpAttr, attributes, count, handle, Node, Attributes);
  for (size_t i = 0; i < count; i++)
    if (!put_attribute(out, attributes[i])) return false;
  return put_subgraphs(out, handle);
}

/* ---- The graph */

typedef struct reader {
  job *work;
  void *values;  /* a tree, by name */
  bool captures; /* it uses a value of an outer graph */
} reader;

static int compare_names(const void *a, const void *b) {
  return strcmp(((const value *)a)->name, ((const value *)b)->name);
}

static void leave_to_scratch(void *item) { (void)item; }

/* The one record of that value, which is made when it is first met. */
static value *find_value(reader *from, const OrtValueInfo *info, node *producer) {
  value **known = tfind(&(value){.name = name_of(from->work, info)}, &from->values, compare_names);
  value *added = known ? *known : SCRATCH(from->work, value, 1);
  if (known || !added) return added;
  *added = read_value(from->work, info, producer != NULL);
  added->producer = producer;
  bool is_captured = false;
  from->captures |= ORT(from->work, ValueInfo_IsFromOuterScope, info, &is_captured) && is_captured;
  if (!tsearch(added, &from->values, compare_names)) job_fail_for_memory(from->work);
  return added;
}

static void list_values(reader *from, value_list *list, size_t count, const OrtValueInfo **infos, node *producer) {
  for (size_t i = 0; i < count && !from->work->status; i++)
    if (*name_of(from->work, infos[i])) list->items[list->count++] = find_value(from, infos[i], producer);
}

static void read_node(reader *from, const OrtNode *handle, node *read) {
  job *work = from->work;
  READ_LIST(OrtValueInfo, inputs, input_count, handle, Node, Inputs);
  READ_LIST(OrtValueInfo, captures, capture_count, handle, Node, ImplicitInputs);
  READ_LIST(OrtValueInfo, outputs, output_count, handle, Node, Outputs);
  *read = (node){.handle = handle,
                 .inputs.items = SCRATCH(work, value *, input_count + capture_count),
                 .outputs.items = SCRATCH(work, value *, output_count),
                 .fields.work = work};
  list_values(from, &read->inputs, input_count, inputs, NULL);
  list_values(from, &read->inputs, capture_count, captures, NULL);
  list_values(from, &read->outputs, output_count, outputs, read);
  (void)(ORT(work, Node_GetName, handle, &read->name) && ORT(work, Node_GetOperatorType, handle, &read->op));
  read->is_foreign = !put_node(&read->fields, handle);
  if (read->is_foreign) read->refusal = "it or its body has a provider already, or an attribute cannot be read";
}

static wire read_opsets(job *work, const OrtGraph *graph) {
  wire out = {.work = work};
  size_t count = 0;
  (void)ORT(work, Graph_GetNumOperatorSets, graph, &count);
  const char **domains = SCRATCH(work, const char *, count);
  int64_t *versions = SCRATCH(work, int64_t, count);
  if (!ORT(work, Graph_GetOperatorSets, graph, domains, versions, count)) return out;
  for (size_t i = 0; i < count; i++) {
    size_t opened = open_message(&out, MODEL_OPSET);
    put_text(&out, OPSET_DOMAIN, domains[i]);
    put_integer(&out, OPSET_VERSION, versions[i]);
    close_message(&out, opened);
  }
  return out;
}

source read_source(job *work, const OrtGraph *graph) {
  READ_LIST(OrtNode, handles, node_count, graph, Graph, Nodes);
  READ_LIST(OrtValueInfo, outputs, output_count, graph, Graph, Outputs);
  source read = {.opsets = read_opsets(work, graph), .nodes = SCRATCH(work, node, node_count)};
  reader from = {.work = work};
  for (size_t i = 0; i < node_count && !work->status; i++) read_node(&from, handles[i], &read.nodes[i]);
  for (size_t i = 0; i < output_count && !work->status; i++) {
    value *output = find_value(&from, outputs[i], NULL);
    if (output) output->is_output = true;
  }
  tdestroy(from.values, leave_to_scratch);
  const OrtNode *parent = NULL; /* which release 1.23 does not give */
  read.is_nested = from.captures || (ORT(work, Graph_GetParentNode, graph, &parent) && parent);
  read.node_count = work->status ? 0 : node_count;
  return read;
}
