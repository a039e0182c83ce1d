/* A variant's translation unit: the device headers that it uses, its types, and its kernels. */
#include "kernels/choose/tuning.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/skeletons.h"

#include <string.h>

static void write_headers(df_text *text, const df_key *key) {
  df_schedule schedule = key->forms[0].schedule;
  bool maps = schedule == DF_SCHEDULE_MAP || key->forms[1].schedule == DF_SCHEDULE_TURNED;
  df_text_put(text, "#pragma nv_diag_suppress 177, 550 // what a variant leaves unused\n\n");
  df_text_printf(text, "%s\ntypedef u%d Index;\ntypedef i%d Signed;\n\n", df_device_ptx, key->index_bits,
                 key->index_bits);
  df_text_printf(text, "%s\n%s\n", df_device_pack, df_device_math);
  if (maps)
    df_text_printf(text, "%s\n", df_device_map);
  else
    df_text_printf(text, "%s\n%s\n", df_device_reduce, df_device_team);
  if (key->forms[0].holding == DF_HOLD_TILE) df_text_printf(text, "%s\n", df_device_tile);
  if (schedule == DF_SCHEDULE_SWEEP) df_text_printf(text, "%s\n", df_device_sweep);
  if (schedule == DF_SCHEDULE_SCAN) df_text_printf(text, "%s\n", df_device_scan);
}

/* The reductions that one pass accumulates travel together, so that they share its barriers. */
static void write_states(df_writer *w) {
  static const char *const states[] = {
      [DF_SUM] = "Sum", [DF_PRODUCT] = "Product", [DF_MAX] = "Max",       [DF_MIN] = "Min",
      [DF_ANY] = "Max", [DF_ALL] = "Min",         [DF_ARGMAX] = "ArgMax", [DF_ARGMIN] = "ArgMin"};
  for (int stage = 0; stage < w->program->last_stage; stage++) {
    df_scope_state outer = df_open(w, "struct Loop%dStage%d {", w->index, stage);
    DF_EACH_INSTRUCTION(w->program, it)
      if (it->kind == DF_CODE_REDUCE && df_pass_of(it) == stage)
        df_line(w, "%s<%T> r%d;", states[it->op], it->operands[0], (int)it->number.integer);
    df_scope_state merge = df_open(w, "DEV void merge(const Loop%dStage%d &other) {", w->index, stage);
    DF_EACH_INSTRUCTION(w->program, it)
      if (it->kind == DF_CODE_REDUCE && df_pass_of(it) == stage)
        df_line(w, "r%d.merge(other.r%d);", (int)it->number.integer, (int)it->number.integer);
    df_close(w, &merge, "");
    df_close(w, &outer, ";\n");
  }
}

static void write_parameter(df_text *text, const df_family *family, const df_parameter *parameter) {
  static const char *const declarations[][2] = {
      [DF_PARAMETER_LENGTH] = {"Index length", ""},
      [DF_PARAMETER_SIZE] = {"Index n", ""},
      [DF_PARAMETER_MULTIPLIER] = {"Index n", "_multiplier"},
      [DF_PARAMETER_SHIFT] = {"u32 n", "_shift"},
      [DF_PARAMETER_CHUNK] = {"Index chunk", ""},
      [DF_PARAMETER_PIECES] = {"u32 pieces", ""},
      [DF_PARAMETER_HEAD_PER_ROW] = {"u32 head_per_row", ""},
      [DF_PARAMETER_HEAD] = {"u32 head", ""},
      [DF_PARAMETER_STAGED] = {"u32 staged_slots", ""},
      [DF_PARAMETER_PARTIALS] = {"char *partials", ""},
      [DF_PARAMETER_PITCH] = {"Index pitch", ""},
  };
  if (parameter->kind == DF_PARAMETER_TENSOR) {
    const df_tensor_use *tensor = &family->tensors.items[parameter->number];
    df_text_printf(text, "%s%s *%s%d", tensor->written ? "" : "const ", df_element_type(tensor->dtype),
                   df_tensor_role(tensor), parameter->number);
  } else if (parameter->kind == DF_PARAMETER_SCALAR) {
    df_text_printf(text, "%s scalar%d", df_element_type(parameter->dtype), parameter->number);
  } else if (parameter->kind == DF_PARAMETER_FAULT) {
    df_text_put(text, "u32 *fault");
  } else {
    df_text_printf(text, "%s%d%s", declarations[parameter->kind][0], parameter->number,
                   declarations[parameter->kind][1]);
  }
}

static void write_kernel(df_writer *w, int kernel) {
  char name[32];
  df_kernel_name(name, w->key, w->index, kernel);
  /* With no count of blocks, ptxas aims at a step of occupancy. That is faster, but these would spill to get there. */
  bool is_tight = w->key->index_bits == 64 || w->form->block > DF_WIDE_BLOCK;
  df_text_printf(w->text, "extern \"C\" __global__ void __launch_bounds__(%d%s) %s(", w->form->block,
                 is_tight ? ", 1" : "", name);
  const df_parameter *previous = NULL;
  for (int i = 0; i < w->family->parameters.count; i++) {
    const df_parameter *parameter = &w->family->parameters.items[i];
    if (!df_variant_takes(w->family, w->key, parameter)) continue;
    if (previous) df_text_printf(w->text, ",%s%s", previous->text ? " // " : "", previous->text ? previous->text : "");
    df_text_put(w->text, "\n    ");
    write_parameter(w->text, w->family, previous = parameter);
  }
  if (previous && previous->text) df_text_printf(w->text, " // %s\n", previous->text);
  df_scope_state outer = df_open(w, ") {");
  df_write_body(w, kernel);
  df_close(w, &outer, "\n");
}

void df_family_emit(df_text *text, const df_family *family, const df_variant *variant) {
  df_key key;
  memcpy(&key, variant, sizeof key);
  write_headers(text, &key);
  df_text_put(text, "// ---- The group: ");
  df_family_describe(text, family, variant);
  df_text_put(text, "\n\n");
  df_writer w = {.text = text, .family = family, .key = &key};
  for (int program = 0; program < family->program_count; program++) {
    df_writer_begin(&w, program);
    write_states(&w);
  }
  for (int program = 0; program < family->program_count; program++) {
    df_writer_begin(&w, program);
    for (int kernel = 0; kernel < df_kernel_count(w.program, w.form); kernel++) write_kernel(&w, kernel);
  }
}
