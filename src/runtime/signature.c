/* The inputs are taken as the user declared them, before equalities were substituted, so that each message speaks of
 * the symbols and constraints that the user wrote. */
#include "runtime/signature.h"

void df_symbols_of_dim(df_arena *arena, df_table *seen, df_symbol_list *symbols, df_dim dim) {
  for (int t = 0; dim && t < dim->term_count; t++) {
    for (int i = 0; i < dim->terms[t].degree; i++) {
      const df_atom *atom = dim->terms[t].atoms[i];
      if (df_table_find(seen, &atom, sizeof atom) || !df_table_set(seen, arena, &atom, sizeof atom, atom)) continue;
      if (atom->kind == DF_ATOM_SYMBOL) {
        (void)DF_PUSH(arena, symbols, atom);
      } else {
        df_symbols_of_dim(arena, seen, symbols, atom->a);
        df_symbols_of_dim(arena, seen, symbols, atom->b);
      }
    }
  }
}

static void symbols_of_condition(df_arena *arena, df_table *seen, df_symbol_list *symbols, df_condition condition) {
  if (condition->kind == DF_CONDITION_COMPARE) {
    df_symbols_of_dim(arena, seen, symbols, condition->a);
    df_symbols_of_dim(arena, seen, symbols, condition->b);
  } else {
    symbols_of_condition(arena, seen, symbols, condition->left);
    symbols_of_condition(arena, seen, symbols, condition->right);
  }
}

typedef struct builder {
  df_signature *signature;
  df_formulas *formulas;
  df_arena *arena;
  df_table needed;
  DF_LIST(df_clue) later_clues;
} builder;

static void need(builder *b, int count, const df_dim *dims) {
  for (int i = 0; dims && i < count; i++) df_symbols_of_dim(b->arena, &b->needed, &b->signature->needed, dims[i]);
}

/* ---- Clues */

/* Adds to `seen` the symbols that are under a division, a min, a max or a broadcast, or raised to a power. */
static void find_nonlinear(df_arena *arena, df_table *seen, df_dim dim) {
  df_symbol_list found = {0};
  for (int t = 0; dim && t < dim->term_count; t++) {
    const df_term *term = &dim->terms[t];
    for (int i = 0; i < term->degree; i++)
      if (term->atoms[i]->kind != DF_ATOM_SYMBOL || (i && term->atoms[i] == term->atoms[i - 1]))
        df_symbols_of_dim(arena, seen, &found, term->atoms[i]->dim);
  }
}

static void add_compound_clue(builder *b, df_clue clue) {
  df_table seen = {0}, nonlinear = {0};
  df_symbols_of_dim(b->arena, &seen, &clue.symbols, clue.dim);
  df_symbols_of_dim(b->arena, &seen, &clue.symbols, clue.other);
  find_nonlinear(b->arena, &nonlinear, clue.dim);
  find_nonlinear(b->arena, &nonlinear, clue.other);
  bool *linear = DF_NEW(b->arena, bool, clue.symbols.count), useful = false;
  for (int i = 0; linear && i < clue.symbols.count; i++)
    useful |= linear[i] = !df_table_find(&nonlinear, &clue.symbols.items[i], sizeof clue.symbols.items[i]);
  if (!useful) return;
  clue.linear = linear;
  clue.symbol = -1;
  clue.formulas.arena = b->arena;
  clue.dim_entry = df_formulas_add(&clue.formulas, clue.dim);
  if (clue.other) clue.other_entry = df_formulas_add(&clue.formulas, clue.other);
  if (clue.formulas.steps.count > b->signature->clue_entries) b->signature->clue_entries = clue.formulas.steps.count;
  (void)DF_PUSH(b->arena, &b->later_clues, clue);
}

static void add_input_clue(builder *b, df_clue_kind kind, int input, int axis, df_dim dim) {
  if (df_dim_is_constant(dim, NULL)) return;
  df_clue clue = {.kind = kind, .input = input, .axis = axis, .dim = dim};
  if (df_symbol_of(dim)) {
    clue.symbol = df_symbol_of(dim)->symbol;
    (void)DF_PUSH(b->arena, &b->signature->clues, clue);
  } else {
    add_compound_clue(b, clue);
  }
}

static void add_equalities(builder *b, df_condition condition) {
  if (condition->kind == DF_CONDITION_AND) {
    add_equalities(b, condition->left);
    add_equalities(b, condition->right);
  } else if (condition->kind == DF_CONDITION_COMPARE && condition->comparison == DF_EQ) {
    add_compound_clue(b, (df_clue){.kind = DF_CLUE_EQUALITY, .dim = condition->a, .other = condition->b});
  }
}

/* ---- Ports and constraints */

static void add_port(builder *b, int index, const df_named_value *declared, int device) {
  df_env *env = b->arena->env;
  bool is_input = index < b->signature->input_count;
  df_value value = declared->value;
  df_port *port = &b->signature->ports[index];
  df_text title = {.env = env};
  df_text_put(&title, is_input ? "input " : "output ");
  df_text_quote(&title, declared->name);
  port->title = df_arena_string(b->arena, df_text_string(&title), title.length);
  df_text_free(&title);
  if (df_failed(env)) return;
  if (value->dtype == DF_NO_DTYPE || value->rank == DF_UNKNOWN_RANK) {
    df_fail(env, DF_ERROR_UNSUPPORTED, "%s has an unknown type or rank, so the plan cannot run", port->title);
    return;
  }
  port->declared = declared;
  port->first_step = -1;
  port->form = df_form_new(b->formulas, value, declared->strides);
  port->by_value = is_input && declared->by_value;
  port->device = port->by_value ? DF_CPU : device;
  port->repeats = index && index != b->signature->input_count && !df_failed(env) &&
                  port[-1].by_value == port->by_value && df_forms_equal(&port[-1].form, &port->form);
  port->equals = is_input && declared->dim ? df_formulas_add(b->formulas, declared->dim) : -1;
  need(b, value->rank, value->shape);
  need(b, value->rank, declared->strides);
  if (!is_input) return;
  need(b, 1, &declared->dim);
  if (declared->dim) add_input_clue(b, DF_CLUE_SCALAR, index, 0, declared->dim);
  for (int axis = 0; axis < value->rank; axis++) add_input_clue(b, DF_CLUE_SIZE, index, axis, value->shape[axis]);
  for (int axis = 0; declared->strides && axis < value->rank; axis++)
    add_input_clue(b, DF_CLUE_STRIDE, index, axis, declared->strides[axis]);
}

static void add_constraint(builder *b, df_condition condition) {
  if (!condition) return;
  df_check check = {.condition = condition, .entry = df_formulas_add_condition(b->formulas, condition)};
  if (b->signature->sizers.count) symbols_of_condition(b->arena, &(df_table){0}, &check.symbols, condition);
  (void)DF_PUSH(b->arena, &b->signature->checks, check);
  symbols_of_condition(b->arena, &b->needed, &b->signature->needed, condition);
  add_equalities(b, condition);
}

static void need_for_node(builder *b, df_value node) {
  need(b, node->rank, node->shape);
  if (node->kind == DF_NODE_DIM) need(b, 1, &node->as.dim);
  if (node->kind == DF_NODE_SLICE) need(b, 1, &node->as.slice.start);
  if (node->kind == DF_NODE_PAD) need(b, 1, &node->as.pad.before);
}

/* ---- Sizes that depend on data */

static void add_given_symbol(builder *b, df_sizer *sizer, df_dim dim, df_symbol_source source) {
  const df_atom *symbol = df_symbol_of(dim);
  if (!symbol || df_table_find(&b->needed, &symbol, sizeof symbol)) return;
  need(b, 1, &dim);
  b->signature->sources[symbol->symbol] = source;
  (void)DF_PUSH(b->arena, &sizer->symbols, symbol);
}

static df_sized_form sized_form(builder *b, df_value value) {
  df_sized_form sized = {df_form_new(b->formulas, value, NULL), DF_NEW(b->arena, df_symbol_list, value->rank)};
  for (int axis = 0; sized.symbols && axis < value->rank; axis++)
    df_symbols_of_dim(b->arena, &(df_table){0}, &sized.symbols[axis], value->shape[axis]);
  return sized;
}

/* Only the inputs' symbols are needed so far. */
static void add_sizer(builder *b, const df_plan *plan, int index) {
  const df_step *step = &plan->steps[index];
  df_sizer sizer = {.step = index};
  if (step->kind == DF_STEP_LIBRARY && step->nodes[0]->as.library->symbol)
    add_given_symbol(b, &sizer, step->nodes[0]->as.library->symbol, DF_FROM_DATA);
  const df_opaque_op *op = step->kind == DF_STEP_OPAQUE ? step->nodes[0]->as.opaque : NULL;
  for (int i = 0; op && i < op->result_count; i++)
    for (int axis = 0; axis < op->types[i].rank; axis++)
      add_given_symbol(b, &sizer, op->types[i].shape[axis], DF_FROM_HOST_OP);
  if (!sizer.symbols.count) return;
  if (op) sizer.results = DF_NEW(b->arena, df_sized_form, op->result_count);
  for (int i = 0; sizer.results && i < op->result_count; i++) sizer.results[i] = sized_form(b, step->nodes[1 + i]);
  (void)DF_PUSH(b->arena, &b->signature->sizers, sizer);
}

df_status df_signature_init(df_signature *signature, df_formulas *formulas, const df_plan *plan, int device,
                            const df_signature *general) {
  df_env *env = formulas->arena->env;
  builder b = {.signature = signature, .formulas = formulas, .arena = formulas->arena};
  const df_graph *graph = plan->graph, *written = graph;
  while (written->original) written = written->original;
  signature->input_count = graph->inputs.count;
  signature->port_count = graph->inputs.count + graph->outputs.count;
  signature->ports = DF_NEW(b.arena, df_port, signature->port_count);
  signature->scope = plan->scope;
  signature->symbol_count = df_scope_symbol_count(plan->scope);
  signature->sources = DF_NEW(b.arena, df_symbol_source, signature->symbol_count);
  for (int i = 0; i < graph->inputs.count && !df_failed(env); i++)
    add_port(&b, i, general ? general->ports[i].declared : written->inputs.items[i], device);
  for (int i = 0; i < plan->step_count && !df_failed(env); i++) add_sizer(&b, plan, i);
  for (int i = 0; i < graph->outputs.count && !df_failed(env); i++)
    add_port(&b, graph->inputs.count + i, graph->outputs.items[i], device);
  for (int i = 0; i < plan->buffer_count && !df_failed(env); i++)
    if (plan->buffers[i].kind == DF_BUFFER_OUTPUT)
      signature->ports[graph->inputs.count + plan->buffers[i].index].first_step = plan->buffers[i].first_step;
  for (int i = 0; i < df_scope_constraint_count(plan->scope) && !df_failed(env); i++)
    add_constraint(&b, df_scope_constraint(graph->scope, i));
  for (int i = 0; i < graph->nodes.count && !df_failed(env); i++) need_for_node(&b, graph->nodes.items[i]);
  for (int i = 0; i < b.later_clues.count; i++) (void)DF_PUSH(b.arena, &signature->clues, b.later_clues.items[i]);
  return env->status;
}
