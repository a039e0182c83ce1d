/* Names and nesting: putting nodes in order, finding what subgraphs capture, and inlining branches and functions. */
#include "formats/onnx/trial.h"
#include "formats/pins.h"

#include <inttypes.h>
#include <string.h>

enum { INLINED_BYTES_PER_NODE = 64 }; /* beside its size in the file */

/* What a function's parameter stands for when the caller leaves it out. */
static const struct df_node left_out;

typedef DF_LIST(const char *) name_list;

static void *find(const df_table *table, const char *name) { return df_table_find(table, name, strlen(name)); }

static void enter(onnx_importer *importer, df_table *table, const char *name, const void *value) {
  df_table_set(table, &importer->arena, name, strlen(name), value);
}

/* The main graph's names are the graph's own. */
static df_value find_in(const onnx_frame *frame, const char *name) {
  return frame->depth ? find(&frame->values, name) : df_graph_find(frame->importer->graph, name);
}

static df_value look_up(const onnx_frame *frame, const char *name) {
  df_value value = NULL;
  for (const onnx_frame *around = frame; around && !value; around = around->outer) value = find_in(around, name);
  bool is_outside = value && value != &left_out && value->graph != frame->importer->graph;
  return is_outside ? df_onnx_mirror(frame->importer, value) : value;
}

void df_onnx_define(onnx_frame *frame, const char *name, df_value value) {
  onnx_importer *importer = frame->importer;
  if (df_failed(importer->env) || !*name) return;
  if (find_in(frame, name)) {
    df_fail(importer->env, DF_ERROR_FORMAT, "the name '%.200s' is defined twice", name);
  } else if (!frame->depth) {
    df_graph_name(importer->graph, name, value);
  } else {
    enter(importer, &frame->values, name, value);
    df_named_value named = {.name = name, .value = value};
    if (!frame->caller && !frame->is_repeated) (void)DF_PUSH(&importer->arena, &importer->branch_names, named);
  }
}

df_value df_onnx_output(const onnx_frame *frame, const char *name) {
  df_value value = look_up(frame, name);
  if (value && value != &left_out) return value;
  df_fail(frame->importer->env, DF_ERROR_FORMAT, "the output '%.200s' is undefined: nothing gives that name", name);
  return NULL;
}

bool df_onnx_is_standard(const char *domain) { return !*domain || !strcmp(domain, "ai.onnx"); }

int64_t df_onnx_opset(df_env *env, size_t count, DfOnnx__Opset *const *opsets, int64_t otherwise) {
  const DfOnnx__Opset *highest = NULL;
  for (size_t i = 0; i < count; i++)
    if (df_onnx_is_standard(opsets[i]->domain) && (!highest || opsets[i]->version > highest->version))
      highest = opsets[i];
  /* A valid function's ops mean the same in its own opset and in the model's. */
  if (!highest || (otherwise && highest->version < ONNX_OLDEST_OPSET)) return otherwise;
  int64_t version = highest->version;
  if (version < ONNX_OLDEST_OPSET || version > ONNX_NEWEST_OPSET)
    df_fail(env, DF_ERROR_UNSUPPORTED,
            "opset %" PRId64 " is too %s: dimfuse reads opsets %d to %d; export the model again, or use "
            "onnx.version_converter",
            version, version < ONNX_OLDEST_OPSET ? "old" : "new", ONNX_OLDEST_OPSET, ONNX_NEWEST_OPSET);
  return version;
}

static bool within_depth(df_env *env, int depth) {
  if (depth > ONNX_MOST_DEPTH)
    df_fail(env, DF_ERROR_LIMIT, "subgraphs and functions are nested more than %d deep", ONNX_MOST_DEPTH);
  return !df_failed(env);
}

/* ---- Captures */

/* The names that a subgraph defines, and those around it. */
typedef struct local_names {
  const struct local_names *outer;
  df_table names;
} local_names;

typedef struct capture_search {
  onnx_importer *importer;
  name_list found;
  df_table seen;
} capture_search;

static void note_use(capture_search *search, const local_names *locals, const char *name) {
  for (; locals; locals = locals->outer)
    if (find(&locals->names, name)) return;
  if (!*name || find(&search->seen, name)) return;
  enter(search->importer, &search->seen, name, name);
  (void)DF_PUSH(&search->importer->arena, &search->found, name);
}

static void search_node(capture_search *search, const local_names *locals, const onnx_node *node, int depth);

static void search_subgraph(capture_search *search, const local_names *outer, const ProtobufCBinaryData *bytes,
                            int depth) {
  onnx_importer *importer = search->importer;
  const onnx_graph *body = within_depth(importer->env, depth) ? df_onnx_subgraph(importer->model, bytes) : NULL;
  if (!body) return;
  local_names locals = {.outer = outer};
  for (size_t i = 0; i < body->n_inputs; i++) enter(importer, &locals.names, body->inputs[i]->name, body);
  for (size_t i = 0; i < body->n_initializers; i++) enter(importer, &locals.names, body->initializers[i]->name, body);
  for (size_t i = 0; i < body->n_sparse_initializers; i++)
    enter(importer, &locals.names, df_onnx_sparse_name(body->sparse_initializers[i]), body);
  for (size_t i = 0; i < body->n_nodes; i++)
    for (size_t j = 0; j < body->nodes[i]->n_outputs; j++)
      enter(importer, &locals.names, body->nodes[i]->outputs[j], body);
  for (size_t i = 0; i < body->n_nodes; i++) {
    for (size_t j = 0; j < body->nodes[i]->n_inputs; j++) note_use(search, &locals, body->nodes[i]->inputs[j]);
    search_node(search, &locals, body->nodes[i], depth);
  }
  for (size_t i = 0; i < body->n_outputs; i++) note_use(search, &locals, body->outputs[i]->name);
}

static void search_node(capture_search *search, const local_names *locals, const onnx_node *node, int depth) {
  for (size_t i = 0; i < node->n_attributes; i++) {
    const onnx_attribute *attribute = node->attributes[i];
    if (attribute->has_graph) search_subgraph(search, locals, &attribute->graph, depth + 1);
    for (size_t j = 0; j < attribute->n_graphs; j++) search_subgraph(search, locals, &attribute->graphs[j], depth + 1);
  }
}

/* ---- Inlining */

static void import_nodes(onnx_frame *frame, size_t count, onnx_node *const *nodes);

/* The name of the branch that an If takes, where sizes decide that; else NULL. */
static const char *decide_branch(onnx_call *call) {
  call->reason = "the sizes do not decide its condition";
  if (call->operand_count != 1 || !call->operands[0]) {
    ONNX_REFUSE(call, "If takes one input");
    return NULL;
  }
  onnx_list condition = df_onnx_list(call, 0, NULL);
  if (condition.count != 1) return NULL;
  df_dim zero = df_onnx_number(call, 0);
  if (condition.known && df_proves(call->scope, condition.items[0], DF_NE, zero)) return "then_branch";
  if (condition.known && df_proves(call->scope, condition.items[0], DF_EQ, zero)) return "else_branch";
  df_value answer = df_onnx_decide(call, call->operands[0]);
  if (!answer) return NULL;
  return df_dim_is(answer->contents[0], 0) ? "else_branch" : "then_branch";
}

static bool afford(onnx_importer *importer, size_t bytes) {
  importer->inlining_left -= (int64_t)bytes;
  if (importer->inlining_left < 0)
    df_fail(importer->env, DF_ERROR_LIMIT,
            "the model's functions and loops expand to more than the limit for its size");
  return !df_failed(importer->env);
}

/* What it costs to import a graph. Its weights are only pointed to, and its own subgraphs count when they are met. */
static size_t bytes_of(const onnx_graph *body) {
  size_t parts = 1 + body->n_inputs + body->n_outputs + body->n_annotations + body->n_initializers;
  for (size_t i = 0; i < body->n_nodes; i++) parts += 2 + body->nodes[i]->n_inputs + body->nodes[i]->n_outputs;
  return INLINED_BYTES_PER_NODE * (parts + body->n_sparse_initializers);
}

const onnx_graph *df_onnx_body(const onnx_call *call, const char *name, int inputs, int outputs, onnx_frame *frame) {
  const onnx_attribute *attribute = df_onnx_attribute(call, name, ONNX_GRAPH);
  const onnx_frame *home = df_onnx_home(call, name);
  *frame = (onnx_frame){.importer = call->frame->importer,
                        .outer = home,
                        .caller = home->caller,
                        .function = home->function,
                        .opset = home->opset,
                        .depth = call->frame->depth + 1,
                        .is_repeated = call->frame->is_repeated};
  if (!attribute || !attribute->has_graph) ONNX_REFUSE(call, "%s needs the graph '%s'", call->node->op, name);
  if (!attribute || !within_depth(call->graph->env, frame->depth)) return NULL;
  const onnx_graph *body = df_onnx_subgraph(frame->importer->model, &attribute->graph);
  if (body && body->n_inputs != (size_t)inputs)
    ONNX_REFUSE(call, "its %s should have %d inputs, and has %zu", name, inputs, body->n_inputs);
  if (body && body->n_outputs != (size_t)outputs)
    ONNX_REFUSE(call, "it has %d outputs, and its %s has %zu", call->result_count, name, body->n_outputs);
  return body && afford(frame->importer, bytes_of(body)) ? body : NULL;
}

static void inline_branch(onnx_call *call, const char *branch) {
  onnx_frame frame;
  const onnx_graph *body = df_onnx_body(call, branch, 0, call->result_count, &frame);
  if (!body) return;
  df_onnx_import_body(&frame, body);
  for (int i = 0; i < call->result_count; i++) call->results[i] = df_onnx_output(&frame, body->outputs[i]->name);
}

static void inline_function(onnx_call *call, const onnx_function *function) {
  onnx_importer *importer = call->frame->importer;
  for (const onnx_call *within = call; within->frame->caller; within = within->frame->caller)
    if (within->frame->function == function) ONNX_REFUSE(call, "the function '%.200s' calls itself", function->name);
  if ((size_t)call->operand_count > function->n_inputs || (size_t)call->result_count > function->n_outputs)
    ONNX_REFUSE(call, "the function '%.200s' has only %zu inputs and %zu outputs", function->name, function->n_inputs,
                function->n_outputs);
  afford(importer, protobuf_c_message_get_packed_size(&function->base) + INLINED_BYTES_PER_NODE * function->n_nodes);
  int64_t opset = df_onnx_opset(importer->env, function->n_opsets, function->opsets, call->opset);
  onnx_frame frame = {importer, NULL, call, function, opset, .depth = call->frame->depth + 1};
  if (!within_depth(importer->env, frame.depth)) return;
  for (size_t i = 0; i < function->n_inputs; i++) {
    df_value argument = df_onnx_optional(call, (int)i);
    df_onnx_define(&frame, function->inputs[i], argument ? argument : &left_out);
  }
  import_nodes(&frame, function->n_nodes, function->nodes);
  for (int i = 0; i < call->result_count; i++)
    if (df_onnx_wants(call, i)) call->results[i] = df_onnx_output(&frame, function->outputs[i]);
}

/* Finds the function of that domain, name and overload, after entering `function` as it unless that is NULL. */
static const onnx_function *function_named(onnx_importer *importer, const char *domain, const char *name,
                                           const char *overload, const onnx_function *function) {
  df_text key = {.env = importer->env};
  df_text_printf(&key, "%s%c%s%c%s", df_onnx_is_standard(domain) ? "" : domain, 0, name, 0, overload);
  if (function) df_table_set(&importer->functions, &importer->arena, df_text_string(&key), key.length, function);
  function = df_table_find(&importer->functions, df_text_string(&key), key.length);
  df_text_free(&key);
  return function;
}

void df_onnx_declare_functions(onnx_importer *importer) {
  const DfOnnx__Model *root = importer->model->root;
  for (size_t i = 0; i < root->n_functions; i++) {
    const onnx_function *function = root->functions[i];
    if (function->n_defaults > ONNX_MOST_ATTRIBUTES)
      df_fail(importer->env, DF_ERROR_LIMIT, "a function has more than %d attributes", ONNX_MOST_ATTRIBUTES);
    function_named(importer, function->domain, function->name, function->overload, function);
  }
}

/* ---- One node */

static const char *name_of(const onnx_node *node) {
  return *node->name ? node->name : (node->n_outputs && *node->outputs[0] ? node->outputs[0] : node->op);
}

static void dispatch(onnx_call *call) {
  onnx_importer *importer = call->frame->importer;
  const onnx_node *node = call->node;
  bool standard = df_onnx_is_standard(node->domain);
  if (!*node->op) ONNX_REFUSE(call, "it has no op type");
  if (standard && !call->opset) ONNX_REFUSE(call, "the model names no opset for the default domain");
  if (node->n_attributes > ONNX_MOST_ATTRIBUTES)
    df_fail(importer->env, DF_ERROR_LIMIT, "it has more than %d attributes", ONNX_MOST_ATTRIBUTES);
  if (df_onnx_failed(call)) return;
  call->op = df_onnx_op_named(importer, node->domain, node->op);
  const onnx_function *function =
      call->op ? NULL : function_named(importer, node->domain, node->op, node->overload, NULL);
  const char *branch = standard && !strcmp(node->op, "If") ? decide_branch(call) : NULL;
  if (branch)
    inline_branch(call, branch);
  else if (function)
    inline_function(call, function);
  else
    df_onnx_build(call);
}

/* A node on its way to being imported, which waits for the names that it uses. */
typedef struct pending {
  size_t index;
  name_list captures;
  size_t found;     /* how many of its inputs and captures have values so far */
  df_value *values; /* those, and then room for its results */
} pending;

static size_t use_count(const onnx_node *node, const pending *waiting) {
  return node->n_inputs + (size_t)waiting->captures.count;
}

static void import_node(onnx_frame *frame, const onnx_node *node, const pending *ready) {
  df_graph *graph = frame->importer->graph;
  onnx_call call = {
      .frame = frame,
      .graph = graph,
      .scope = graph->scope,
      .node = node,
      .opset = frame->opset,
      .operand_count = (int)node->n_inputs,
      .result_count = (int)node->n_outputs,
      .operands = ready->values,
      .results = ready->values + use_count(node, ready),
  };
  while (call.operand_count && !call.operands[call.operand_count - 1]) call.operand_count--;
  for (size_t i = node->n_inputs; i < ready->found; i++)
    if (ready->values[i]) call.operands[call.operand_count + call.capture_count++] = ready->values[i];
  if (!frame->depth) frame->importer->position = (int64_t)ready->index;
  if (!frame->caller) df_graph_origin(graph, name_of(node), frame->importer->position); /* else it is the call's work */
  dispatch(&call);
  for (int i = 0; i < call.result_count; i++) {
    if (!call.results[i] && df_onnx_wants(&call, i)) ONNX_REFUSE(&call, "%.200s has no output %d", node->op, i);
    df_onnx_define(frame, node->outputs[i], call.results[i]);
  }
}

/* ---- Order. Nodes should come after those whose results they use, and are taken so where they do not. */

typedef struct ordering {
  onnx_frame *frame;
  size_t count;
  onnx_node *const *nodes;
  bool *started;
  DF_LIST(pending) stack;
  df_table makers; /* the address in `nodes` of each name's node; filled when first needed */
} ordering;

static void start(ordering *order, size_t index) {
  onnx_importer *importer = order->frame->importer;
  const onnx_node *node = order->nodes[index];
  capture_search search = {.importer = importer};
  search_node(&search, NULL, node, order->frame->depth);
  pending waiting = {.index = index, .captures = search.found};
  waiting.values = DF_NEW(&importer->arena, df_value, use_count(node, &waiting) + node->n_outputs + 1);
  order->started[index] = true;
  (void)DF_PUSH(&importer->arena, &order->stack, waiting);
}

/* The first name that the node uses and that has no value yet, or NULL. */
static const char *first_missing(const onnx_frame *frame, const onnx_node *node, pending *waiting) {
  for (; waiting->found < use_count(node, waiting); waiting->found++) {
    size_t i = waiting->found;
    const char *name = i < node->n_inputs ? node->inputs[i] : waiting->captures.items[i - node->n_inputs];
    df_value value = *name ? look_up(frame, name) : &left_out;
    if (!value) return name;
    waiting->values[i] = value == &left_out ? NULL : value;
  }
  return NULL;
}

static void start_maker(ordering *order, const char *name) {
  onnx_importer *importer = order->frame->importer;
  if (!order->makers.entries)
    for (size_t i = 0; i < order->count; i++)
      for (size_t j = 0; j < order->nodes[i]->n_outputs; j++)
        enter(importer, &order->makers, order->nodes[i]->outputs[j], &order->nodes[i]);
  onnx_node *const *maker = find(&order->makers, name);
  if (!maker)
    df_fail(importer->env, DF_ERROR_FORMAT, "'%.200s' is undefined: no input, initializer or node gives it", name);
  else if (order->started[maker - order->nodes])
    df_fail(importer->env, DF_ERROR_FORMAT, "the graph has a cycle: '%.200s' depends on itself", name);
  else
    start(order, (size_t)(maker - order->nodes));
}

/* Names the node at fault, and the nodes that it lies within for as long as the message has room. */
static void place_failure(const onnx_frame *frame, const onnx_node *node) {
  df_env *env = frame->importer->env;
  if (frame->depth == 0 || strlen(env->message) < DF_MESSAGE_BYTES / 3)
    df_fail_within(env, "node '%.150s': ", name_of(node));
}

static void import_nodes(onnx_frame *frame, size_t count, onnx_node *const *nodes) {
  df_env *env = frame->importer->env;
  ordering order = {frame, count, nodes, DF_NEW(&frame->importer->arena, bool, count), {0}, {0}};
  for (size_t next = 0; next < count && !df_failed(env); next++) {
    if (order.started[next]) continue;
    const onnx_node *node = nodes[next];
    start(&order, next);
    while (order.stack.count && !df_failed(env)) {
      pending *top = &order.stack.items[order.stack.count - 1];
      node = nodes[top->index];
      const char *missing = first_missing(frame, node, top);
      if (missing) {
        start_maker(&order, missing);
      } else {
        import_node(frame, node, top);
        order.stack.count--;
      }
    }
    if (df_failed(env)) place_failure(frame, node);
  }
}

static bool is_input(const onnx_frame *frame, const char *name) {
  df_value value = find_in(frame, name);
  return value &&
         (value->kind == DF_NODE_INPUT || (!frame->depth && df_is_pinned(&frame->importer->reading->options, name)));
}

void df_onnx_import_body(onnx_frame *frame, const onnx_graph *body) {
  onnx_importer *importer = frame->importer;
  for (size_t i = 0; i < body->n_annotations; i++)
    enter(importer, &frame->annotations, body->annotations[i]->name, body->annotations[i]);
  for (size_t i = 0; i < body->n_outputs; i++)
    enter(importer, &frame->annotations, body->outputs[i]->name, body->outputs[i]);
  for (size_t i = 0; i < body->n_initializers; i++) {
    const char *name = body->initializers[i]->name;
    if (!is_input(frame, name)) df_onnx_define(frame, name, df_onnx_tensor(importer, body->initializers[i]));
  }
  for (size_t i = 0; i < body->n_sparse_initializers; i++) {
    const char *name = df_onnx_sparse_name(body->sparse_initializers[i]);
    if (!is_input(frame, name)) df_onnx_define(frame, name, df_onnx_sparse(importer, body->sparse_initializers[i]));
  }
  import_nodes(frame, body->n_nodes, body->nodes);
}
