#include "kernels/cuda/statements.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

/* ---- Names */

static const char *computed_type(df_dtype dtype) { return df_element_type(df_dtype_is_half(dtype) ? DF_F32 : dtype); }

static bool is_uniform(const df_source_writer *w, df_code code) { return !code || df_written(w, code)->uniform; }

static void put_literal(df_text *text, df_dtype dtype, df_number number) {
  const char *type = computed_type(dtype);
  if (!df_dtype_is_real(dtype)) {
    if (number.integer == INT64_MIN)
      df_text_printf(text, "%s(1ull << 63)", type);
    else
      df_text_printf(text, "%s(%" PRId64 ")", type, number.integer);
  } else if (isnan(number.real)) {
    df_text_printf(text, "%s(__uint_as_float(0x7fc00000))", type);
  } else {
    df_text_put(text, signbit(number.real) ? "(-" : "");
    if (isinf(number.real))
      df_text_printf(text, "infinity<%s>()", type);
    else
      df_text_real(text, fabs(number.real), dtype != DF_F64);
    df_text_printf(text, "%s%s", dtype == DF_F64 || isinf(number.real) ? "" : "f", signbit(number.real) ? ")" : "");
  }
}

/* Whether an instruction is written where it is used, with no statement. */
static bool is_inline(const df_instruction *it) {
  switch (it->kind) {
  case DF_CODE_NONE:
  case DF_CODE_SIZE:
  case DF_CODE_ROW:
  case DF_CODE_COLUMN:
  case DF_CODE_ROW_TILE:
  case DF_CODE_COLUMN_TILE:
  case DF_CODE_LITERAL:
  case DF_CODE_SCALAR:
  case DF_CODE_REDUCE: return true;
  default: return false;
  }
}

static void put_parameter(const df_source_writer *w, int entry) {
  const df_parameter *parameter = &w->kernel->parameters.items[entry];
  df_text_printf(w->text, "%s%d", parameter->name, parameter->suffix);
}

static void put_tensor(const df_source_writer *w, const df_instruction *access) {
  for (int entry = 0; entry < w->kernel->parameters.count; entry++) {
    const df_parameter *parameter = &w->kernel->parameters.items[entry];
    bool is_pointer = parameter->role == DF_FOR_READING || parameter->role == DF_FOR_WRITING;
    if (is_pointer && parameter->suffix == access->number.integer) put_parameter(w, entry);
  }
}

static void put_name(const df_source_writer *w, df_code code, bool per_element) {
  const df_instruction *it = df_written(w, code);
  per_element = per_element && !is_uniform(w, code);
  const char *element = per_element ? "j" : "0";
  switch (it->kind) {
  case DF_CODE_NONE: df_text_put(w->text, "true"); break;
  case DF_CODE_SIZE:
    if (it->entry >= 0)
      put_parameter(w, it->entry);
    else
      put_literal(w->text, DF_NO_DTYPE, it->number);
    break;
  case DF_CODE_ROW: df_text_put(w->text, per_element ? "(at.row + j)" : "at.row"); break;
  case DF_CODE_COLUMN: df_text_put(w->text, per_element ? "(at.column + j)" : "at.column"); break;
  case DF_CODE_ROW_TILE: df_text_put(w->text, "at.row_tile"); break;
  case DF_CODE_COLUMN_TILE: df_text_put(w->text, "at.column_tile"); break;
  case DF_CODE_LITERAL: put_literal(w->text, it->dtype, it->number); break;
  case DF_CODE_SCALAR:
    df_text_printf(w->text, df_dtype_is_half(it->dtype) ? "bits_of(scalar%d)[0]" : "scalar%d", (int)it->number.integer);
    break;
  case DF_CODE_REDUCE:
    df_text_printf(w->text, "pass%d[%s].r%d.result()", df_pass_of(it), element, (int)it->number.integer);
    break;
  default:
    if (w->scope.has[code] & DF_HAS_ALL)
      df_text_printf(w->text, "x%d[%s]", code, element);
    else
      df_text_printf(w->text, "%s%d%s", it->dtype ? "v" : "index", code, per_element ? "j" : "");
  }
}

static bool stays_paired(const df_instruction *load) {
  return df_stays_paired(load->pairs, (int)df_dtype_size(load->dtype));
}

static const char *pack_type(const df_instruction *load) {
  return load->access == DF_ACCESS_SHIFTED ? "Shifted" : stays_paired(load) ? "Twice" : "Pack";
}

static void put_format(const df_source_writer *w, const char *format, va_list arguments) {
  for (; *format; format++) {
    size_t plain = strcspn(format, "%");
    df_text_append(w->text, format, plain);
    format += plain;
    if (!*format++) return;
    if (*format == 's') {
      df_text_put(w->text, va_arg(arguments, const char *));
      continue;
    }
    int number = va_arg(arguments, int);
    const df_instruction *it = *format == 'd' ? NULL : df_written(w, number);
    if (*format == 'd') df_text_printf(w->text, "%d", number);
    if (*format == 'F' || *format == 'J') put_name(w, number, *format == 'J');
    if (*format == 'T') df_text_put(w->text, computed_type(it->dtype));
    if (*format == 'E') df_text_put(w->text, df_element_type(it->dtype));
    if (*format == 'M') put_tensor(w, it);
    if (*format == 'P')
      df_text_printf(w->text, "%s<%s, %d>", pack_type(it), df_element_type(it->dtype),
                     it->uniform ? 1 : w->tiling->width);
  }
}

static void put(const df_source_writer *w, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  put_format(w, format, arguments);
  va_end(arguments);
}

static void indent(const df_source_writer *w) { df_text_printf(w->text, "%*s", 2 * w->indent, ""); }

void df_line(df_source_writer *w, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (*format) indent(w);
  put_format(w, format, arguments);
  df_text_put(w->text, "\n");
  va_end(arguments);
}

void df_close(df_source_writer *w, const df_in_scope *outer, const char *ending) {
  w->indent--;
  w->scope = *outer;
  df_line(w, "}%s", ending);
}

/* `where`, and the guard if there is one. */
static void put_condition(const df_source_writer *w, const char *where, df_code guard, bool per_element) {
  df_text_put(w->text, where);
  if (guard) put(w, per_element ? " && %J" : " && %F", guard);
}

/* ---- Scalar instructions */

/* The CUDA text of an instruction, with $0, $1 and $2 for its operands, $T for its element type, $J for the element's
 * place in its pack, and $D for its second operand as a divisor. */
static const char *pattern_of(const df_source_writer *w, const df_instruction *it, bool per_element) {
  const df_instruction *last = df_written(w, it->operands[2]);
  switch (it->kind) {
  case DF_CODE_TERM:
    if (last->entry < 0 && last->number.integer == 1) return it->operands[0] ? "$0 + $1" : "$1";
    return it->operands[0] ? "$0 + $1 * $2" : "$1 * $2";
  case DF_CODE_QUOTIENT: return it->nonnegative ? "$0 / $D" : "floor_divide($0, $D)";
  case DF_CODE_TO_INDEX: return "Index($0)";
  case DF_CODE_NEGATIVE: return "Signed($0) < 0";
  case DF_CODE_FROM_INDEX: return "Signed($0)";
  case DF_CODE_ABOUT: return "$0.about($1)";
  case DF_CODE_REPORT:
    if (per_element) return "report(fault, at.owns(j) && $1, $0)";
    return it->uniform ? "report(fault, at.live && $1, $0)" : "report(fault, at.owns(0) && $1, $0)";
  default: break;
  }
  if (it->op == DF_OP_TEXT) return it->text;
  if (it->op == DF_OP_CAST) return "convert<$T>($0)";
  bool on_reals = df_dtype_is_real(df_written(w, it->operands[df_ops[it->op].arity - 1])->dtype);
  return on_reals ? df_ops[it->op].cuda_real : df_ops[it->op].cuda_integer;
}

static void put_divisor(const df_source_writer *w, df_code size) {
  int entry = df_written(w, size)->entry;
  if (entry < 0)
    put_name(w, size, false);
  else
    put(w, "Divisor{%F, shift%d}", size, w->kernel->parameters.items[entry].suffix);
}

static void write_statement(df_source_writer *w, df_code code, bool per_element) {
  const df_instruction *it = df_written(w, code);
  indent(w);
  put(w, per_element ? "const %T %J = " : "const %T %F = ", code, code);
  for (const char *c = pattern_of(w, it, per_element); *c; c++) {
    if (*c != '$') {
      df_text_append(w->text, c, 1);
      continue;
    }
    c++;
    if (*c == 'T')
      put(w, "%E", code);
    else if (*c == 'J')
      put(w, per_element ? "j" : "0");
    else if (*c == 'D')
      put_divisor(w, it->operands[1]);
    else
      put_name(w, it->operands[*c - '0'], per_element);
  }
  put(w, ";\n");
  w->scope.has[code] |= per_element ? DF_HAS_ELEMENT : DF_HAS_FIRST;
}

/* Brings an instruction's value for the first element, or for element j, into scope. Inside a loop over the elements,
 * `prepare` must have run ahead of it. */
static void need(df_source_writer *w, df_code code, bool per_element) {
  const df_instruction *it = df_written(w, code);
  per_element = per_element && !is_uniform(w, code);
  if (is_inline(it) || w->scope.has[code] & (DF_HAS_ALL | (per_element ? DF_HAS_ELEMENT : DF_HAS_FIRST))) return;
  if (it->kind == DF_CODE_LOAD) {
    df_write_load(w, code);
    return;
  }
  for (int k = 0; k < DF_COUNT(it->operands); k++) need(w, it->operands[k], per_element);
  write_statement(w, code, per_element);
}

void df_write_first(df_source_writer *w, df_code code) { need(w, code, false); }

static void prepare_operands(df_source_writer *w, df_code code, df_code_set *seen);

/* Writes all that an instruction needs from outside the loop over the elements. */
static void prepare(df_source_writer *w, df_code code, df_code_set *seen) {
  const df_instruction *it = df_written(w, code);
  if (seen->has[code] || is_inline(it) || w->scope.has[code] & DF_HAS_ALL) return;
  seen->has[code] = true;
  if (it->uniform || it->kind == DF_CODE_LOAD)
    need(w, code, false);
  else
    prepare_operands(w, code, seen);
}

static void prepare_operands(df_source_writer *w, df_code code, df_code_set *seen) {
  const df_instruction *it = df_written(w, code);
  for (int k = 0; k < DF_COUNT(it->operands); k++) prepare(w, it->operands[k], seen);
}

void df_write_narrowing(df_source_writer *w, df_code guard) {
  if (is_uniform(w, guard)) {
    need(w, guard, false);
    df_line(w, "at.live = at.live && %F;", guard);
    return;
  }
  prepare(w, guard, &(df_code_set){0});
  df_line(w, "u32 inside%d = 0;", guard);
  df_in_scope outer = df_open(w, "FOR(j, %d) {", w->tiling->width);
  need(w, guard, true);
  df_line(w, "inside%d |= u32(%J) << j;", guard, guard);
  df_close(w, &outer, "");
  df_line(w, "at.narrow(inside%d);", guard);
}

/* ---- Loads and stores */

static void need_place(df_source_writer *w, const df_instruction *access, bool per_element) {
  need(w, access->operands[0], per_element);
  need(w, access->operands[1], per_element);
}

static const char *use_of(const df_instruction *access) {
  static const char *const arguments[] = {
      [DF_USE_PLAIN] = "",           [DF_USE_LAST] = "<LAST_USE>",       [DF_USE_READ_ONLY] = "<READ_ONLY>",
      [DF_USE_EARLY] = "<LAST_USE>", [DF_USE_PREFETCHED] = "<LAST_USE>", [DF_USE_PARKED] = ""};
  return arguments[access->use];
}

/* The arguments of a vector's load, after `at`. */
static void end_vector_load(const df_source_writer *w, df_code code) {
  const df_instruction *load = df_written(w, code);
  put(w, "%M, %F, %F", code, load->operands[0], load->operands[1]);
  if (w->tiling->ragged || load->access == DF_ACCESS_SHIFTED) put(w, ", length%d", (int)load->number.integer);
  put(w, ");\n");
}

/* One element, where `code` is a load that is scattered or staged, or whose elements are all one. */
static void put_element_load(const df_source_writer *w, df_code code, bool per_element) {
  const df_instruction *load = df_written(w, code);
  if (load->access == DF_ACCESS_STAGED) {
    put(w, per_element ? "box%d.read(%J, at.in_box);\n" : "box%d.read(%F, at.in_box);\n", code, load->operands[0]);
    return;
  }
  if (load->operands[2]) {
    put(w, per_element ? "!%J ? " : "!%F ? ", load->operands[1]);
    put(w, per_element ? "one_of<%E>(%J) : " : "one_of<%E>(%F) : ", code, load->operands[2]);
  }
  put(w, per_element ? "load_one%s(%M, %J, " : "load_one%s(%M, %F, ", use_of(load), code, load->operands[0]);
  put_condition(w, per_element ? "at.owns(j)" : "at.live", load->operands[1], per_element);
  put(w, ");\n");
}

static void write_load_by_element(df_source_writer *w, df_code code) {
  prepare_operands(w, code, &(df_code_set){0});
  df_line(w, "Loose<%E, %d> x%d;", code, w->tiling->width, code);
  df_in_scope outer = df_open(w, "FOR(j, %d) {", w->tiling->width);
  need_place(w, df_written(w, code), true);
  indent(w);
  put(w, "x%d.element[j] = ", code);
  put_element_load(w, code, true);
  df_close(w, &outer, "");
}

static void write_load_at_once(df_source_writer *w, df_code code) {
  const df_instruction *load = df_written(w, code);
  need_place(w, load, false);
  indent(w);
  put(w, "const auto x%d = ", code);
  switch (load->access) {
  case DF_ACCESS_PAIRS:
    if (stays_paired(load)) {
      put(w, "load_twice%s(at, %M, %F, length%d);\n", use_of(load), code, load->operands[0], (int)load->number.integer);
      break;
    }
    put(w, "load_pairs</* REPEATS */ %d, /* STRIDE */ %d, /* PHASE */ %d, %s>(at, %M, %F, length%d);\n",
        load->pairs & DF_PAIRS_TWICE ? 2 : 1, load->pairs & DF_PAIRS_SKIPPING ? 2 : 1,
        load->pairs & DF_PAIRS_ODD ? 1 : 0, load->use == DF_USE_READ_ONLY ? "READ_ONLY" : "PLAIN", code,
        load->operands[0], (int)load->number.integer);
    break;
  case DF_ACCESS_RUN:
    put(w, "load_run%s(at, %M, %F, %F);\n", use_of(load), code, load->operands[0], load->operands[1]);
    break;
  case DF_ACCESS_SHIFTED:
    put(w, "load_shifted%s(at, ", use_of(load));
    end_vector_load(w, code);
    break;
  case DF_ACCESS_VECTOR:
    if (load->operands[2])
      put(w, "load_over%s(x%d, at, ", use_of(load), load->operands[2]);
    else
      put(w, "%s%s(at, ", load->operands[1] ? "load_guarded" : "load_vector", use_of(load));
    end_vector_load(w, code);
    break;
  default: put_element_load(w, code, false);
  }
}

void df_write_load(df_source_writer *w, df_code code) {
  const df_instruction *load = df_written(w, code);
  if (w->scope.has[code] & DF_HAS_ALL) return;
  if (load->operands[2]) df_write_load(w, load->operands[2]);
  if (!load->uniform && (load->access == DF_ACCESS_SCATTERED || load->access == DF_ACCESS_STAGED))
    write_load_by_element(w, code);
  else
    write_load_at_once(w, code);
  w->scope.has[code] |= DF_HAS_ALL;
}

void df_write_prefetch(df_source_writer *w, df_code code) {
  const df_instruction *load = df_written(w, code);
  need_place(w, load, false);
  df_line(w, "prefetch_if(at.live && %F, %M + Signed(%F));", load->operands[1], code, load->operands[0]);
}

void df_write_load_to_cells(df_source_writer *w, df_code code) {
  if (df_written(w, code)->access != DF_ACCESS_VECTOR) {
    df_write_load(w, code);
    df_line(w, "cells%d.write(cell, x%d);", code, code);
    return;
  }
  need_place(w, df_written(w, code), false);
  indent(w);
  put(w, "cells%d.copy(cell, at, ", code);
  end_vector_load(w, code);
}

static void write_element_store(df_source_writer *w, df_code code, bool per_element) {
  const df_instruction *store = df_written(w, code);
  for (int k = 0; k < DF_COUNT(store->operands); k++) need(w, store->operands[k], per_element);
  indent(w);
  if (store->access == DF_ACCESS_STAGED)
    put(w, "box%d.write(", code);
  else
    put(w, "store_one(%M, ", code);
  put(w, per_element ? "%J, " : "%F, ", store->operands[0]);
  put_condition(w, per_element ? "at.owns(j)" : "at.live", store->operands[1], per_element);
  put(w, per_element ? ", %J);\n" : ", %F);\n", store->operands[2]);
}

/* ---- Targets. Each has a part ahead of the loop over the elements, one inside it, and one after it. */

static bool is_scaled_sum(const df_instruction *it) { return it->kind == DF_CODE_REDUCE && it->scaled; }

static bool is_value(const df_instruction *it) { return !df_is_effect(it) && it->kind != DF_CODE_REDUCE; }

/* Of a row's result, where a pack has one row. */
static bool is_one_store(const df_source_writer *w, const df_instruction *it) {
  return it->kind == DF_CODE_STORE && !w->tiling->outer && !(it->varies & DF_BY_COLUMN);
}

static bool is_packed_store(const df_instruction *it) {
  return it->kind == DF_CODE_STORE && (it->access == DF_ACCESS_VECTOR || it->access == DF_ACCESS_RUN);
}

static void write_accumulation(df_source_writer *w, const df_instruction *it);

/* Returns whether the target has a part inside the loop. */
static bool write_ahead(df_source_writer *w, df_code code, df_code_set *seen) {
  const df_instruction *it = df_written(w, code);
  if (is_one_store(w, it)) {
    write_element_store(w, code, false);
    return false;
  }
  if (it->kind == DF_CODE_REDUCE && it->uniform && w->tiling->outer && w->tiling->width > 1) {
    for (int k = 0; k < DF_COUNT(it->operands); k++) need(w, it->operands[k], false);
    df_in_scope outer = df_open(w, "FOR(j, 1) {");
    write_accumulation(w, it);
    df_close(w, &outer, "");
    return false;
  }
  if (is_value(it) && (it->uniform || it->kind == DF_CODE_LOAD)) {
    need(w, code, false);
    return false;
  }
  if (is_packed_store(it))
    prepare(w, it->operands[2], seen);
  else
    prepare_operands(w, code, seen);
  if (it->kind == DF_CODE_SCAN)
    df_line(w, "auto &x%d = running[slot];", code);
  else if (is_scaled_sum(it))
    df_line(w, "Sum<float> terms%d;", code);
  else if (is_value(it) || is_packed_store(it))
    df_line(w, "%T x%d[%d];", code, code, w->tiling->width);
  return true;
}

/* Whether element j is one of its row's. */
static const char *counted(const df_source_writer *w) { return df_is_tiled(w) ? "at.counts" : "at.owns(j)"; }

/* A row that hangs over the end of the loop has a state of its own, which is never stored. Any other element that does
 * not exist has to be left out. */
static void write_accumulation(df_source_writer *w, const df_instruction *it) {
  const df_tiling *t = w->tiling;
  bool closes = it->kind == DF_CODE_CLOSE, has_own_state = closes != t->outer;
  indent(w);
  if (!df_skips_empty_slots(t) || (t->ragged && (closes || !t->outer || t->masked))) {
    put(w, "if (");
    put_condition(w, counted(w), it->operands[1], true);
    put(w, ") ");
  } else if (it->operands[1]) {
    put(w, "if (%J) ", it->operands[1]);
  }
  if (closes)
    put(w, "closed[slot]");
  else
    put(w, t->in_parts ? "part" : "pass%d", df_pass_of(it));
  put(w, "[%s].r%d.%s(%J", has_own_state ? "j" : "0", (int)it->number.integer, it->in_order ? "add_later" : "add",
      it->operands[0]);
  if (it->operands[2]) put(w, ", %J", it->operands[2]);
  /* The rows of a pack have one count, so its reciprocal is taken once. */
  if (it->op == DF_MOMENTS && t->outer && !t->masked)
    put(w, ", pass%d[0].r%d.count_for(j)", df_pass_of(it), (int)it->number.integer);
  put(w, ");\n");
}

static void write_inside(df_source_writer *w, df_code code) {
  const df_instruction *it = df_written(w, code);
  if (it->kind == DF_CODE_SCAN) {
    need(w, it->operands[0], true);
    df_line(w, "x%d[j] = %s ? %J : 0;", code, counted(w), it->operands[0]);
  } else if (is_value(it) || is_packed_store(it)) {
    df_code value = it->kind == DF_CODE_STORE ? it->operands[2] : code;
    need(w, value, true);
    df_line(w, "x%d[j] = %J;", code, value);
  } else if (it->kind == DF_CODE_STORE) {
    write_element_store(w, code, true);
  } else {
    for (int k = 0; k < DF_COUNT(it->operands); k++) need(w, it->operands[k], true);
    if (is_scaled_sum(it))
      df_line(w, w->tiling->ragged ? "if (at.owns(j)) terms%d.add(%J, %J);" : "terms%d.add(%J, %J);", code,
              it->operands[0], it->operands[2]);
    else
      write_accumulation(w, it);
  }
}

static void write_after(df_source_writer *w, df_code code) {
  const df_instruction *it = df_written(w, code);
  if (is_value(it)) w->scope.has[code] |= DF_HAS_ALL;
  if (is_scaled_sum(it)) {
    indent(w);
    put(w, w->tiling->in_parts ? "part" : "pass%d", df_pass_of(it));
    put(w, "[0].r%d.add(terms%d.result(), %F);\n", (int)it->number.integer, code, it->operands[1]);
  }
  if (!is_packed_store(it)) return;
  need_place(w, it, false);
  bool is_run = it->access == DF_ACCESS_RUN;
  df_line(w, "store_%s%s(at, %M, %F, %F, x%d);", is_run ? "run" : "vector", is_run ? "" : use_of(it), code,
          it->operands[0], it->operands[1], code);
}

void df_write_targets(df_source_writer *w, const df_code_set *targets) {
  df_code_set seen = {0}, looped = {0};
  bool any = false;
  DF_EACH_CODE(w, code) {
    looped.has[code] = targets->has[code] && write_ahead(w, code, &seen);
    any |= looped.has[code];
  }
  if (!any) return;
  df_in_scope outer = df_open(w, "FOR(j, %d) {", w->tiling->width);
  DF_EACH_CODE(w, code)
    if (looped.has[code]) write_inside(w, code);
  df_close(w, &outer, "");
  DF_EACH_CODE(w, code)
    if (looped.has[code]) write_after(w, code);
}
