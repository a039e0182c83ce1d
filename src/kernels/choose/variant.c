/* What follows from a variant's key, for both the launch and the text. */
#include "kernels/group.h"

#include <stdio.h>
#include <string.h>

static const char *const schedule_names[] = {"none", "map", "turned", "team", "sweep", "collect", "scan"};

int df_pass_count(const df_program *program) {
  int count = 0;
  for (int i = 1; i < program->code.count; i++)
    if (df_pass_of(&program->code.items[i]) >= count) count = df_pass_of(&program->code.items[i]) + 1;
  return count;
}

int df_state_bytes(const df_program *program, int stage) {
  int words = 0;
  bool all_narrow = true;
  DF_EACH_INSTRUCTION(program, at) {
    if (at->kind != DF_CODE_REDUCE || df_pass_of(at) != stage) continue;
    bool with_position = at->op == DF_ARGMAX || at->op == DF_ARGMIN;
    words += 1 + with_position;
    all_narrow &= !with_position && df_dtype_size(at->dtype) <= 4;
  }
  return words * (all_narrow ? 4 : 8);
}

int df_largest_state_bytes(const df_program *program) {
  int most = 0;
  for (int stage = 0; stage < program->last_stage; stage++)
    if (df_state_bytes(program, stage) > most) most = df_state_bytes(program, stage);
  return most;
}

int df_kernel_count(const df_program *program, const df_form *form) {
  if (form->schedule == DF_SCHEDULE_NONE) return 0;
  return form->schedule != DF_SCHEDULE_COLLECT && form->split == DF_SPLIT_KERNELS ? program->last_stage + 1 : 1;
}

bool df_only_collects(const df_program *program, const df_form *form, int kernel) {
  return form->split == DF_SPLIT_KERNELS && kernel == df_kernel_count(program, form) - 1 &&
         df_pass_count(program) == program->last_stage;
}

void df_kernel_name(char name[32], const df_key *key, int program, int kernel) {
  const df_form *form = &key->forms[program];
  int length = snprintf(name, 32, "df_%s", schedule_names[form->schedule]);
  if (program && form->schedule == DF_SCHEDULE_TEAM) length = snprintf(name, 32, "df_close%d", program);
  if (kernel) snprintf(name + length, 32 - (size_t)length, "_stage%d", kernel);
}

bool df_variant_takes(const df_family *family, const df_key *key, const df_parameter *parameter) {
  bool runs = false, ragged = false, bounded = false;
  for (int i = 0; i < family->program_count; i++) {
    if (!(parameter->programs >> i & 1) || key->forms[i].schedule == DF_SCHEDULE_NONE) continue;
    runs = true;
    ragged |= key->forms[i].ragged;
    bounded |= key->forms[i].bounded;
  }
  if (!runs || parameter->kind < DF_PARAMETER_CHUNK)
    return parameter->kind == DF_PARAMETER_LENGTH ? ragged || bounded : runs;
  const df_form *form = &key->forms[parameter->number];
  switch (parameter->kind) {
  case DF_PARAMETER_CHUNK: return form->schedule >= DF_SCHEDULE_TEAM;
  case DF_PARAMETER_PIECES: return form->split != DF_SPLIT_NONE;
  case DF_PARAMETER_HEAD_PER_ROW: return ragged && form->schedule >= DF_SCHEDULE_TEAM && !form->down;
  case DF_PARAMETER_HEAD: return ragged;
  case DF_PARAMETER_STAGED: return df_is_staged(form);
  default: return form->split == DF_SPLIT_KERNELS;
  }
}

static void describe_program(df_text *text, const df_program *program, const df_key *key, const df_form *form) {
  static const char *const holdings[] = {"registers", "shared", "overflowing", "reload", "tile"};
  static const char *const splits[] = {"", " cluster", " pieces"};
  static const char *const classes[] = {"lanes", "run", "vector", "splat", "turned", "window", "tile", "pairs"};
  df_text_put(text, schedule_names[form->schedule]);
  if (form->schedule >= DF_SCHEDULE_TEAM)
    df_text_printf(text, " %s %s%s lanes=%d", holdings[form->holding], form->down ? "columns" : "rows",
                   splits[form->split], form->lanes);
  if (form->across > 1) df_text_printf(text, " across=%d", form->across);
  df_text_printf(text, " slots=%d width=%d%s index=%d", form->slots, form->width, form->ragged ? " peeled" : "",
                 key->index_bits);
  const char *separator = " access=";
  DF_EACH_INSTRUCTION(program, at) {
    if (!df_is_access(at)) continue;
    df_text_printf(text, "%s%s", separator, classes[df_class_of(key, at)]);
    separator = ",";
  }
}

void df_family_describe(df_text *text, const df_family *family, const df_variant *variant) {
  df_key key;
  memcpy(&key, variant, sizeof key);
  const char *separator = "";
  for (int i = 0; i < family->program_count; i++) {
    if (key.forms[i].schedule == DF_SCHEDULE_NONE) continue;
    df_text_put(text, separator);
    describe_program(text, &family->programs[i], &key, &key.forms[i]);
    separator = ", then ";
  }
  if (!*separator) df_text_put(text, "nothing");
}
