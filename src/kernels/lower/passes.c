/* A program passes over its row once for each round of reductions, and once more for what follows them. This finds what
 * each pass needs and costs, and which values are better kept from one pass for the next than computed again. */
#include "kernels/lower/program.h"

#include <string.h>

/* In instructions for each element, as counted in the disassembly for sm_90. */
enum {
  COSTLY_WORK = 12, /* such as exp or tanh */
  SLOW_WORK = 40,   /* such as sin */
  QUOTIENT_WORK = 5,
  POSITION_WORK = 5,
  STATE_WORK = 7,
  SCAN_WORK = 4,
  MOST_RECOMPUTED_WORK = 20, /* past this a value is kept, as the tanh of a capped softmax is */
  MOST_KEPT_VALUES = 2,
};

static double work_of_compute(const df_instruction *it) {
  if (it->op == DF_OP_TEXT) return strstr(it->text, "divi") ? QUOTIENT_WORK : 1.25;
  unsigned traits = df_ops[it->op].traits;
  double work = traits & DF_SLOW ? SLOW_WORK : traits & DF_COSTLY ? COSTLY_WORK : 1;
  return df_dtype_size(it->dtype) == 8 ? 2 * work : work;
}

double df_work_of_instruction(const df_instruction *it) {
  bool converts = df_dtype_is_half(it->dtype);
  switch (it->kind) {
  case DF_CODE_COMPUTE: return work_of_compute(it);
  case DF_CODE_ABOUT: return COSTLY_WORK;
  case DF_CODE_LOAD: return converts;
  case DF_CODE_STORE: return converts / 2.0;
  case DF_CODE_SCAN: return SCAN_WORK;
  case DF_CODE_CLOSE: return 1;
  case DF_CODE_REDUCE: return df_finds_position(it) ? POSITION_WORK : df_is_one_pass_state(it) ? STATE_WORK : 1;
  default: return 0;
  }
}

void df_program_count_passes(df_program *program) {
  program->is_map = true;
  for (df_code code = 1; code < program->code.count; code++) {
    const df_instruction *it = &program->code.items[code];
    if (it->depth > program->reducing_passes) program->reducing_passes = it->depth;
    if (df_pass_of(it) >= program->pass_count) program->pass_count = df_pass_of(it) + 1;
    if (it->kind == DF_CODE_SCAN) program->scan = code;
    if (it->varies == DF_BY_ROW || it->kind == DF_CODE_SCAN || it->kind == DF_CODE_CLOSE) program->is_map = false;
    program->has_one_pass_state |= df_is_one_pass_state(it);
  }
}

/* A rule may have left some instructions that no pass needs. */
void df_program_find_passes(df_program *program) {
  df_program_count_passes(program);
  for (int i = program->code.count - 1; i > 0; i--) {
    df_instruction *user = &program->code.items[i];
    if (df_pass_of(user) >= 0) user->passes = 1U << df_pass_of(user);
    for (int k = 0; k < DF_COUNT(user->operands); k++)
      if (user->operands[k]) program->code.items[user->operands[k]].passes |= user->passes;
  }
}

static bool is_recomputed(const df_instruction *it) {
  return it->kind == DF_CODE_COMPUTE && it->varies & DF_BY_COLUMN && it->passes & 1 && it->passes > 1;
}

/* Keeps the last values of the work that several passes share, where that work is much. */
static void mark_kept(df_program *program) {
  double *chains = DF_NEW(program->arena, double, program->code.count); /* the longest that each value ends */
  int count = 0;
  for (int i = 1; chains && i < program->code.count; i++) {
    df_instruction *it = &program->code.items[i];
    for (int k = 0; k < DF_COUNT(it->operands); k++) {
      df_instruction *operand = &program->code.items[it->operands[k]];
      double chain = chains[it->operands[k]], again = chain * (__builtin_popcount(operand->passes) - 1);
      if (chain > chains[i]) chains[i] = chain;
      if (is_recomputed(it) || it->passes <= 1 || operand->kept || !df_is_single(operand)) continue;
      operand->kept = again >= MOST_RECOMPUTED_WORK && count++ < MOST_KEPT_VALUES;
    }
    chains[i] = is_recomputed(it) ? chains[i] + df_work_of_instruction(it) : 0;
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

static double element_work(const df_program *program, df_reuse reuse) {
  unsigned *computing = DF_NEW(program->arena, unsigned, program->code.count); /* bit p: pass p computes it */
  double work = 0;
  for (int i = program->code.count - 1; computing && i > 0; i--) {
    const df_instruction *it = &program->code.items[i];
    bool is_reused = (reuse != DF_REUSE_NONE && it->kept) || (reuse == DF_REUSE_HANDED_ON && it->handed_on);
    if (df_pass_of(it) >= 0)
      computing[i] = 1U << df_pass_of(it);
    else if (!(it->varies & DF_BY_COLUMN))
      continue;
    if (is_reused && computing[i]) computing[i] = 1U << df_first_pass(it);
    work += df_work_of_instruction(it) * __builtin_popcount(computing[i]);
    for (int k = 0; k < DF_COUNT(it->operands); k++) computing[it->operands[k]] |= computing[i];
  }
  return work;
}

void df_program_mark_passes(df_program *program) {
  df_program_find_passes(program);
  mark_kept(program);
  mark_handed_on(program);
  for (df_reuse reuse = 0; reuse < DF_REUSE_COUNT; reuse++) program->element_work[reuse] = element_work(program, reuse);
  for (int pass = 0; pass < program->pass_count; pass++) {
    int bytes = df_state_bytes(program, pass);
    program->state_bytes += bytes;
    if (bytes > program->largest_state_bytes) program->largest_state_bytes = bytes;
  }
  program->closing_bytes = df_state_bytes(program, DF_CLOSING);
  DF_EACH_INSTRUCTION(program, it) {
    if (it->varies == DF_BY_ROW && it->kind != DF_CODE_REDUCE) program->row_work += df_work_of_instruction(it);
    for (int k = 0; it->varies & DF_BY_COLUMN && k < DF_COUNT(it->operands); k++) {
      const df_instruction *operand = df_code_at(program, it->operands[k]);
      program->row_values += operand->varies == DF_BY_ROW && operand->dtype != DF_NO_DTYPE;
    }
  }
}

static int words_of_state(const df_instruction *it) {
  if (it->op == DF_MOMENTS) return 3;
  return it->op == DF_EXPONENTIALS || df_finds_position(it) ? 2 : 1;
}

int df_state_bytes(const df_program *program, int pass) {
  int words = 0;
  bool all_narrow = true;
  DF_EACH_INSTRUCTION(program, it) {
    bool reduces = (it->kind == DF_CODE_REDUCE && df_pass_of(it) == pass) || (it->kind == DF_CODE_SCAN && pass == 0);
    if (pass == DF_CLOSING ? it->kind != DF_CODE_CLOSE : !reduces) continue;
    words += words_of_state(it);
    all_narrow &= !df_finds_position(it) && df_dtype_size(it->dtype) <= 4;
  }
  return words * (all_narrow ? 4 : 8);
}
