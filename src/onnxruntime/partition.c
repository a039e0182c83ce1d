/* Which nodes to claim, and in which groups.
 *
 * No op is known here by name. The whole graph is imported and planned once, as a survey, and what that plan leaves to
 * a host stays with ONNX Runtime. The rest falls into phases that alternate with ONNX Runtime's, as few as the longest
 * path allows. Each phase is one group, whose inputs are declared with the sizes that the survey inferred. */
#include "onnxruntime/group.h"

#include <dimfuse/formats.h>

#include <limits.h>
#include <string.h>

enum {
  /* Each refusal costs an import. After this many, a refusal holds for all the nodes of that op, or of that group. */
  MOST_SINGLE_REFUSALS = 16,
  /* A smaller group within a loop costs more in copies than it saves, and an If whose branches are left whole can be
   * claimed with them where sizes decide it. */
  FEWEST_NESTED_NODES = 8,
};

typedef struct partitioner {
  job *work;
  const target *on;
  source graph;
  df_context *context;
  model whole;
  df_graph *survey;
  int refusals;
} partitioner;

#define EACH_NODE(p, each) for (node *each = (p)->graph.nodes; each < (p)->graph.nodes + (p)->graph.node_count; each++)
#define EACH_VALUE(list, each) for (value **each = (list).items; each < (list).items + (list).count; each++)

static const char *keep_message(partitioner *p, const df_context *context) {
  return job_print(p->work, &p->work->scratch, "%s", df_context_message(context));
}

/* ---- The survey */

/* A node that the importer refuses is hidden from it, and the rest is tried again. */
static void import_survey(partitioner *p) {
  while (!p->work->status) {
    arena_free(&p->whole.memory);
    write_model(p->work, &p->whole, &p->graph, EVERY_PHASE);
    p->survey = import_model(p->work, p->context, &p->whole, p->whole.inputs);
    node *blamed = blamed_node(&p->graph, p->context);
    if (!blamed || blamed->is_foreign || df_context_status(p->context) == DF_ERROR_MEMORY) return;
    const char *reason = keep_message(p, p->context);
    bool whole_op = ++p->refusals > MOST_SINGLE_REFUSALS;
    EACH_NODE(p, each) {
      if (each != blamed && !(whole_op && !strcmp(each->op, blamed->op))) continue;
      each->is_foreign = true;
      each->refusal = reason;
    }
    df_context_clear(p->context);
  }
}

/* Refuses the members of a phase that its plan leaves to a host. Returns whether there were any. */
static bool refuse_opaque(partitioner *p, df_plan *plan, int phase) {
  node **members = SCRATCH(p->work, node *, p->graph.node_count);
  int64_t count = 0;
  bool found = false;
  EACH_NODE(p, each) {
    if (members && (phase == EVERY_PHASE || each->phase == phase)) members[count++] = each;
  }
  for (int i = 0; i < df_plan_step_count(plan); i++) {
    if (df_plan_step(plan, i)->kind != DF_STEP_OPAQUE) continue;
    const df_step_work *work = df_plan_step_work(plan, i);
    const char *reason =
        job_print(p->work, &p->work->scratch, "%s", work && work->reason ? work->reason : "only a host can run it");
    df_node_ids nodes = df_plan_step(plan, i)->nodes;
    for (int k = 0; k < nodes.count; k++) {
      node *member = nodes.ids[k] >= 0 && nodes.ids[k] < count ? members[nodes.ids[k]] : NULL;
      if (!member || member->refusal) continue;
      member->refusal = reason;
      found = true;
    }
  }
  return found;
}

static bool holds_sizes(const value *found) {
  df_dtype dtype = df_value_dtype(found->inferred);
  if (found->is_constant || (dtype != DF_I64 && dtype != DF_I32 && dtype != DF_BOOL)) return false;
  int64_t count = 1, number;
  for (int axis = 0; axis < df_value_rank(found->inferred); axis++) {
    if (!df_dim_is_constant(df_value_shape(found->inferred)[axis], &number) || number > MOST_ELEMENTS) return false;
    if ((count *= number) > MOST_ELEMENTS) return false;
  }
  return count && known_elements(found->inferred) == count;
}

/* Returns whether all can pass between ONNX Runtime and a plan. */
static bool note_values(partitioner *p, value_list values) {
  bool can_pass = true;
  EACH_VALUE(values, each) {
    value *found = *each;
    if (!found->inferred) {
      found->inferred = df_graph_find(p->survey, found->name);
      found->holds_sizes = holds_sizes(found);
    }
    df_dtype dtype = df_value_dtype(found->inferred);
    can_pass &= found->is_constant || (dtype != DF_NO_DTYPE && dtype == dtype_of(found->type.element) &&
                                       df_value_rank(found->inferred) != DF_UNKNOWN_RANK);
  }
  return can_pass;
}

static bool take_survey(partitioner *p) {
  import_survey(p);
  EACH_NODE(p, each) {
    bool takes = note_values(p, each->inputs), gives = note_values(p, each->outputs);
    if (!each->refusal && !(takes && gives)) each->refusal = "the type or the rank of one of its values is not known";
  }
  df_plan *plan = df_plan_new(p->survey, NULL);
  refuse_opaque(p, plan, EVERY_PHASE);
  df_plan_free(plan);
  if (df_context_status(p->context) == DF_ERROR_MEMORY) job_check(p->work, p->context);
  if (!plan) job_log(p->work, LOG_WARNING, "no node is claimed: %s", df_context_message(p->context));
  return plan && !p->work->status;
}

/* ---- Phases */

/* Whether it reads only constants and sizes, or only the sizes of a tensor that ONNX Runtime holds. */
static bool is_light(const node *each) {
  bool gives_sizes = true, light = !each->refusal;
  EACH_VALUE(each->outputs, output) gives_sizes &= (*output)->holds_sizes;
  EACH_VALUE(each->inputs, input) {
    const node *producer = (*input)->producer;
    bool is_ours = producer && !producer->refusal;
    light &= (*input)->is_constant || (*input)->holds_sizes || (is_ours ? producer->is_light : gives_sizes);
  }
  return light;
}

/* Each node is as early as it can be. Returns the last phase. */
static int place_early(partitioner *p) {
  int last = -1;
  EACH_NODE(p, each) {
    each->phase = -1;
    each->is_light = is_light(each);
    EACH_VALUE(each->inputs, input) {
      const node *producer = (*input)->producer;
      if (producer && producer->phase > each->phase) each->phase = producer->phase;
    }
    if ((each->phase % 2 == 0) != !each->refusal) each->phase++;
    if (each->phase > last) last = each->phase;
    EACH_VALUE(each->outputs, output) {
      (*output)->first_use = INT_MAX;
      (*output)->leaves_phase = (*output)->is_output;
    }
  }
  return last;
}

/* What is made of constants and sizes, such as a dequantised weight or a mask, goes to where it is first used. It is
 * then fused there, or computed once. */
static void sink_light_nodes(partitioner *p) {
  for (size_t i = p->graph.node_count; i-- > 0;) {
    node *each = &p->graph.nodes[i];
    int latest = INT_MAX;
    EACH_VALUE(each->outputs, output) latest = (*output)->first_use < latest ? (*output)->first_use : latest;
    if (each->is_light && latest != INT_MAX) each->phase = latest;
    int needed = each->refusal ? each->phase - 1 : each->phase;
    EACH_VALUE(each->inputs, input) {
      if (needed < (*input)->first_use) (*input)->first_use = needed;
    }
  }
}

static int place_nodes(partitioner *p) {
  int last = place_early(p);
  sink_light_nodes(p);
  EACH_NODE(p, each) {
    EACH_VALUE(each->inputs, input) {
      if ((*input)->producer && (*input)->producer->phase != each->phase) (*input)->leaves_phase = true;
    }
  }
  return last;
}

/* ---- Groups */

static void refuse_phase(partitioner *p, int phase, const char *reason) {
  EACH_NODE(p, each) {
    if (each->phase == phase && !each->refusal) each->refusal = reason;
  }
}

/* Returns false where some of the group's nodes had to be refused. Apart from the rest it may know less than the survey
 * did, or it may need a library that is missing. */
static bool accept_plan(partitioner *p, const version *planned, int phase) {
  const char *reason = keep_message(p, planned->context);
  node *blamed = blamed_node(&p->graph, planned->context);
  bool lacks_library = blamed && df_context_status(planned->context) == DF_ERROR_DEVICE;
  df_context_clear(planned->context);
  bool has_opaque = refuse_opaque(p, planned->plan, phase);
  if (planned->executable && !has_opaque) return true;
  if (lacks_library) {
    if (!blamed->refusal) job_log(p->work, LOG_WARNING, "each %s stays with ONNX Runtime: %s", blamed->op, reason);
    EACH_NODE(p, each) {
      if (!strcmp(each->op, blamed->op)) each->refusal = reason;
    }
  } else if (++p->refusals > MOST_SINGLE_REFUSALS || (!blamed && !has_opaque)) {
    job_log(p->work, LOG_WARNING, "a group of nodes stays with ONNX Runtime: %s", reason);
    refuse_phase(p, phase, reason);
  } else if (blamed) {
    blamed->refusal = reason;
  }
  return false;
}

/* The handles of a phase's nodes. Returns how many. */
static size_t list_members(const partitioner *p, int phase, const OrtNode **handles) {
  size_t count = 0;
  EACH_NODE(p, each) {
    if (each->phase == phase) handles[count++] = each->handle;
  }
  return count;
}

/* Adds a phase's group to a list. Returns false where some of its nodes had to be refused. */
static bool form_group(partitioner *p, int phase, size_t node_count, group **list) {
  if (p->graph.is_nested && node_count < FEWEST_NESTED_NODES) {
    refuse_phase(p, phase, "its group is too small to be worth running within a subgraph");
    return false;
  }
  group *formed = group_new(p->work, p->on, &p->graph, phase);
  if (!formed) return false;
  formed->next = *list;
  *list = formed;
  declare_inputs(p->work, p->survey, &formed->nodes);
  job_check(p->work, p->context);
  const version *planned = group_plan(p->work, formed);
  return planned && accept_plan(p, planned, phase);
}

static void offer(partitioner *p, int last, const OrtNode **handles, OrtEpGraphSupportInfo *offers) {
  static const ort_fusion_options options = {ORT_OLDEST_VERSION, .drop_constant_initializers = true};
  size_t claimed = 0, groups = 0;
  for (int phase = 0; phase <= last; phase += 2) {
    size_t count = list_members(p, phase, handles);
    groups += count && ORT(p->work, EpGraphSupportInfo_AddNodesToFuse, offers, handles, count,
                           (const OrtNodeFusionOptions *)&options);
    claimed += count;
  }
  EACH_NODE(p, each) {
    if (each->refusal) job_log(p->work, LOG_INFO, "%s '%s' is not claimed: %s", each->op, each->name, each->refusal);
  }
  job_log(p->work, LOG_INFO, "claimed %zu of %zu nodes, in %zu groups", claimed, p->graph.node_count, groups);
}

static bool may_claim(partitioner *p) {
  bool is_whole = true;
  EACH_NODE(p, each) is_whole &= !each->refusal;
  if (is_whole || ort_release >= RELEASE_THAT_COPIES) return true;
  job_log(p->work, LOG_WARNING, "no node is claimed: to share a graph, ONNX Runtime must be 1.23.1 or later");
  return false;
}

static group *form_groups(partitioner *p, OrtEpGraphSupportInfo *offers) {
  const OrtNode **handles = SCRATCH(p->work, const OrtNode *, p->graph.node_count);
  while (!p->work->status && may_claim(p)) {
    group *groups = NULL;
    bool formed = true;
    int last = place_nodes(p);
    for (int phase = 0; phase <= last && !p->work->status; phase += 2) {
      size_t count = list_members(p, phase, handles);
      if (count) formed &= form_group(p, phase, count, &groups);
    }
    if (formed) offer(p, last, handles, offers);
    if (formed && !p->work->status) return groups;
    group_free(groups);
  }
  return NULL;
}

group *partition(job *work, const target *on, const OrtGraph *graph, OrtEpGraphSupportInfo *offers) {
  partitioner p = {.work = work, .on = on, .graph = read_source(work, graph), .context = df_context_new(NULL)};
  bool has_candidates = false;
  EACH_NODE(&p, each) has_candidates |= !each->refusal;
  if (p.graph.is_nested && ort_release < RELEASE_WITH_UNIQUE_NAMES) has_candidates = false;
  group *groups = job_check(work, p.context) && has_candidates && take_survey(&p) ? form_groups(&p, offers) : NULL;
  df_graph_free(p.survey);
  arena_free(&p.whole.memory);
  df_context_free(p.context);
  return groups;
}
