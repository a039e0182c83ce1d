/* A team passes over its row once for each stage. This finds what each pass needs, and which values are better kept
 * from one pass for the next than computed again. */
#include "kernels/choose/tuning.h"
#include "kernels/lower/program.h"

/* Says which passes need each instruction. A rule may have left some that none does. */
static void mark_passes(df_program *program) {
  for (int i = program->code.count - 1; i > 0; i--) {
    df_instruction *user = &program->code.items[i];
    int pass = df_pass_of(user);
    if (user->stage > program->last_stage) program->last_stage = user->stage;
    if (pass >= 0) user->passes = 1U << pass;
    for (int k = 0; k < DF_COUNT(user->operands); k++) program->code.items[user->operands[k]].passes |= user->passes;
  }
}

static bool is_recomputed(const df_instruction *it) {
  return it->kind == DF_CODE_COMPUTE && it->varies & DF_BY_COLUMN && it->passes & 1 && it->passes > 1;
}

/* Keeps the last values of the work that several passes share, where that work is much. */
static void mark_kept(df_program *program) {
  int *costs = DF_NEW(program->arena, int, program->code.count), count = 0;
  for (int i = 1; costs && i < program->code.count; i++) {
    df_instruction *it = &program->code.items[i];
    for (int k = 0; k < DF_COUNT(it->operands); k++) {
      df_instruction *operand = &program->code.items[it->operands[k]];
      int cost = costs[it->operands[k]], again = cost * (__builtin_popcount(operand->passes) - 1);
      if (cost > costs[i]) costs[i] = cost;
      if (is_recomputed(it) || it->passes <= 1 || operand->kept || !df_is_single(operand)) continue;
      operand->kept = again >= DF_RECOMPUTED_INSTRUCTIONS && count++ < DF_MOST_KEPT_VALUES;
    }
    bool costly = it->op < DF_OP_COUNT && df_ops[it->op].traits & DF_COSTLY;
    costs[i] = is_recomputed(it) ? costs[i] + (costly ? DF_COSTLY_INSTRUCTIONS : it->op == DF_OP_COUNT ? 2 : 1) : 0;
  }
}

/* One value for each pass, since a thread has few registers to spare. */
static void mark_handed_on(df_program *program) {
  unsigned found = 0;
  for (int i = program->code.count - 1; i > 0; i--) {
    const df_instruction *user = &program->code.items[i];
    for (int k = 0; k < DF_COUNT(user->operands); k++) {
      df_instruction *value = &program->code.items[user->operands[k]];
      int first = df_first_pass(value);
      if (value->kind != DF_CODE_COMPUTE || !(value->varies & DF_BY_COLUMN) || !df_is_single(value)) continue;
      if (first >= df_first_pass(user) || found >> first & 1) continue;
      value->handed_on = true;
      found |= 1U << first;
    }
  }
}

void df_program_mark_passes(df_program *program) {
  mark_passes(program);
  mark_kept(program);
  mark_handed_on(program);
}
