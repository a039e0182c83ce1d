/* Writing models, and handing them to the importer. */
#include "onnxruntime/model.h"

#include <dimfuse/formats.h>

#include <stdlib.h>
#include <string.h>

/* The importer reads small constants as shapes and scalars. Larger ones are external data, which it does not copy. */
enum { MOST_BYTES_IN_BODY = 1024 };

struct weight {
  const void *data;
  size_t length;
};

typedef struct writer {
  job *work;
  model *written;
  int phase;
} writer;

static bool is_member(const writer *to, const node *candidate) {
  return candidate && (to->phase == EVERY_PHASE || candidate->phase == to->phase);
}

static void *keep(const writer *to, const void *bytes, size_t length) {
  if (to->phase == EVERY_PHASE) return (void *)bytes;
  void *copy = NEW(to->work, &to->written->memory, char, length);
  return copy && length ? memcpy(copy, bytes, length) : copy;
}

static port port_of(const writer *to, const value *original) {
  return (port){keep(to, original->name, strlen(original->name) + 1), original->type, .original = original};
}

static void add_constant(const writer *to, const value *constant) {
  model *written = to->written;
  const char *location = NULL;
  if (constant->length > MOST_BYTES_IN_BODY) {
    location = job_print(to->work, &to->work->scratch, "%zu", written->weight_count);
    written->weights[written->weight_count++] =
        (struct weight){keep(to, constant->data, constant->length), constant->length};
  }
  put_tensor(&written->body, GRAPH_INITIALIZER, constant->name, &constant->type, constant->data, constant->length,
             location);
}

/* A foreign node keeps only its edges, under a domain that no importer knows. */
static void put_member(wire *out, const node *member, size_t index) {
  size_t opened = open_message(out, GRAPH_NODE);
  put_text(out, NODE_NAME, job_print(out->work, &out->work->scratch, "#%zu %s", index, member->name));
  if (member->is_foreign) {
    put_text(out, NODE_OP, member->op);
    put_text(out, NODE_DOMAIN, "the host's");
    for (size_t i = 0; i < member->inputs.count; i++) put_text(out, NODE_INPUT, member->inputs.items[i]->name);
    for (size_t i = 0; i < member->outputs.count; i++) put_text(out, NODE_OUTPUT, member->outputs.items[i]->name);
  } else {
    put_raw(out, member->fields.bytes, member->fields.length);
  }
  close_message(out, opened);
}

node *blamed_node(const source *from, const df_context *context) {
  const char *message = df_context_message(context);
  bool names_one = !strncmp(message, "node '#", 7) || !strncmp(message, "node \"#", 7);
  size_t index = names_one ? strtoul(message + 7, NULL, 10) : SIZE_MAX;
  return index < from->node_count ? &from->nodes[index] : NULL;
}

static void add_edges(const writer *to, const node *member) {
  model *written = to->written;
  for (size_t i = 0; i < member->inputs.count; i++) {
    value *input = member->inputs.items[i];
    if (is_member(to, input->producer) || input->seen_by == to) continue;
    input->seen_by = to;
    if (input->is_constant)
      add_constant(to, input);
    else
      written->inputs[written->input_count++] = port_of(to, input);
  }
  bool is_survey = to->phase == EVERY_PHASE;
  for (size_t i = 0; i < member->outputs.count; i++) {
    const value *output = member->outputs.items[i];
    if (!is_survey && !output->leaves_phase) continue;
    written->outputs[written->output_count++] = port_of(to, output);
    put_info(&written->body, GRAPH_OUTPUT, output->name, is_survey ? &output->type : NULL);
  }
}

void write_model(job *work, model *written, const source *from, int phase) {
  const writer to = {work, written, phase};
  size_t uses = 0, results = 0;
  for (const node *member = from->nodes; member < from->nodes + from->node_count; member++) {
    if (!is_member(&to, member)) continue;
    for (size_t i = 0; i < member->inputs.count; i++) member->inputs.items[i]->seen_by = NULL;
    uses += member->inputs.count;
    results += member->outputs.count;
  }
  *written = (model){.opsets = from->opsets, .body.work = work};
  written->inputs = NEW(work, &written->memory, port, uses);
  written->outputs = NEW(work, &written->memory, port, results);
  written->weights = NEW(work, &written->memory, struct weight, uses);
  for (size_t i = 0; i < from->node_count && !work->status; i++) {
    if (!is_member(&to, &from->nodes[i])) continue;
    put_member(&written->body, &from->nodes[i], i);
    add_edges(&to, &from->nodes[i]);
  }
  written->opsets.bytes = keep(&to, written->opsets.bytes, written->opsets.length);
  written->body.bytes = keep(&to, written->body.bytes, written->body.length);
}

/* ---- Inputs that hold sizes. Their nodes' names start with a control character, which no model's do. */

static const char *new_name(wire *out) { return job_print(out->work, &out->work->scratch, "\1%zu", out->length); }

/* Rank 1. Returns its name. */
static const char *put_integers(wire *out, int count, const int64_t *integers) {
  const char *name = new_name(out);
  tensor_type type = {ELEMENT_I64, 1, &(size){.number = count}};
  put_tensor(out, GRAPH_INITIALIZER, name, &type, integers, (size_t)count * sizeof *integers, NULL);
  return name;
}

/* `attribute` and `name` may be NULL. Returns the result's name. */
static const char *put_op(wire *out, const char *op, int count, const char *const *inputs, const char *attribute,
                          int64_t setting, const char *name) {
  if (!name) name = new_name(out);
  size_t opened = open_message(out, GRAPH_NODE);
  put_text(out, NODE_OP, op);
  for (int i = 0; i < count; i++) put_text(out, NODE_INPUT, inputs[i]);
  put_text(out, NODE_OUTPUT, name);
  if (attribute) {
    size_t inner = open_message(out, NODE_ATTRIBUTE);
    put_text(out, SETTING_NAME, attribute);
    put_integer(out, SETTING_INTEGER, setting);
    close_message(out, inner);
  }
  close_message(out, opened);
  return name;
}

static const char *put_binary(wire *out, const char *op, const char *a, const char *b) {
  return put_op(out, op, 2, (const char *[]){a, b}, NULL, 0, NULL);
}

static const char *put_element(wire *out, const char *owner, int index, size element) {
  if (!element.text) return put_integers(out, 1, &element.number);
  const char *carrier = job_print(out->work, &out->work->scratch, "\1%s[%d]", owner, index);
  put_info(out, GRAPH_INPUT, carrier, &(tensor_type){ELEMENT_U8, 2, (size[]){element, {.number = 0}}});
  const char *shape = put_op(out, "Shape", 1, &carrier, NULL, 0, NULL);
  const char *biased = put_binary(out, "Gather", shape, put_integers(out, 1, &(int64_t){0}));
  return put_binary(out, "Sub", biased, put_integers(out, 1, &element.number));
}

static void put_sizes(wire *out, const port *input) {
  const char *elements[MOST_ELEMENTS];
  int64_t shape[DF_MAX_RANK];
  for (int i = 0; i < input->element_count; i++) elements[i] = put_element(out, input->name, i, input->elements[i]);
  for (int axis = 0; axis < input->type.rank; axis++) shape[axis] = input->type.shape[axis].number;
  const char *list = put_op(out, "Concat", input->element_count, elements, "axis", 0, NULL);
  const char *shaped = put_binary(out, "Reshape", list, put_integers(out, input->type.rank, shape));
  put_op(out, "Cast", 1, &shaped, "to", input->type.element, input->name);
}

/* ---- Importing */

static const void *find_weight(void *user, const char *location, size_t *length) {
  const model *owner = user;
  const struct weight *found = &owner->weights[strtoul(location, NULL, 10)];
  *length = found->length;
  return found->data;
}

/* Under a seed, ONNX Runtime's users expect its own sequence of numbers. */
static const char *const random_ops[] = {"Bernoulli", "RandomNormal", "RandomNormalLike", "RandomUniform",
                                         "RandomUniformLike"};

df_graph *import_model(job *work, df_context *context, const model *imported, const port *inputs) {
  wire out = {.work = work};
  put_raw(&out, imported->opsets.bytes, imported->opsets.length);
  size_t graph = open_message(&out, MODEL_GRAPH);
  put_raw(&out, imported->body.bytes, imported->body.length);
  for (const port *input = inputs; input < inputs + imported->input_count; input++) {
    if (input->elements)
      put_sizes(&out, input);
    else
      put_info(&out, GRAPH_INPUT, input->name, &input->type);
  }
  close_message(&out, graph);
  df_load_options options = {.size = sizeof options,
                             .find_data = find_weight,
                             .user = (void *)imported,
                             .host_ops = random_ops,
                             .host_op_count = sizeof random_ops / sizeof *random_ops};
  return work->status ? NULL : df_graph_from_onnx(context, out.bytes, out.length, NULL, &options);
}
