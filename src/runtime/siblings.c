/* Products such as attention's query, key and value have one left operand and constant right ones. They run as one
 * batch that repeats the left operand, which needs only that the right operands, and the results, lie at equal strides.
 * So no constant is rearranged, and every other step finds each result where the plan says. */
#include "runtime/executable.h"

/* What siblings have in common. */
typedef struct kinship {
  df_value left;
  df_dim left_offset, left_strides[DF_MAX_RANK];
  intptr_t left_buffer, epilogue;
  df_dim columns, offset, strides[2]; /* of the right operand */
  df_dim bias_offset;
} kinship;

static kinship kinship_of(const df_step *step) {
  const df_value *operands = step->nodes[0]->operands;
  const df_place *left = &step->operand_places[0], *right = &step->operand_places[1];
  kinship key = {operands[0],
                 left->offset,
                 {0},
                 left->buffer,
                 step->nodes[0]->as.epilogue,
                 operands[1]->shape[1],
                 right->offset,
                 {right->strides[0], right->strides[1]},
                 step->nodes[0]->as.epilogue ? step->operand_places[2].offset : NULL};
  for (int axis = 0; axis < operands[0]->rank; axis++) key.left_strides[axis] = left->strides[axis];
  return key;
}

void df_products_find_siblings(df_executable *executable) {
  const df_plan *plan = executable->plan;
  df_arena arena = {.env = executable->arena.env};
  df_table youngest = {0};
  for (int s = plan->setup_count; s < plan->step_count; s++) {
    if (plan->steps[s].kind != DF_STEP_MATMUL) continue;
    df_lowered_step *step = &executable->steps[s];
    df_value node = plan->steps[s].nodes[0], right = node->operands[1];
    int result = step->accesses[node->operand_count].buffer;
    if (right->rank != 2 || df_constant_count(right) <= 0 ||
        executable->homes[step->accesses[1].buffer].region != DF_REGION_CONSTANTS ||
        executable->homes[step->accesses[node->operand_count - 1].buffer].region != DF_REGION_CONSTANTS ||
        executable->homes[result].region != DF_REGION_WORKSPACE || plan->buffers[result].value != node)
      continue;

    kinship key = kinship_of(&plan->steps[s]);
    df_lowered_step *elder = df_table_find(&youngest, &key, sizeof key);
    if (elder) elder->next_sibling = s;
    df_table_set(&youngest, &arena, &key, sizeof key, step);
  }
  df_arena_free(&arena);
}
