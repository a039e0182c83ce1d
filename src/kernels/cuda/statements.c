#include "kernels/cuda/statements.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static const df_instruction *at(const df_writer *w, df_code code) { return df_code_at(w->program, code); }

void df_writer_begin(df_writer *w, int program) {
  w->index = program;
  w->program = &w->family->programs[program];
  w->form = &w->key->forms[program];
  memset(&w->scope, 0, sizeof w->scope);
  w->uniform[0] = true;
  for (int i = 1; i < w->program->code.count; i++) {
    const df_instruction *it = at(w, i);
    bool is_pure = it->kind >= DF_CODE_TERM && it->kind <= DF_CODE_REPORT;
    w->uniform[i] =
        !(it->varies & (w->form->down ? DF_BY_ROW : DF_BY_COLUMN)) || df_class_of(w->key, it) == DF_ACCESS_SPLAT ||
        (is_pure && w->uniform[it->operands[0]] && w->uniform[it->operands[1]] && w->uniform[it->operands[2]]);
  }
}

/* ---- Names */

const char *df_element_type(df_dtype dtype) {
  return dtype == DF_F32 ? "float" : dtype == DF_F64 ? "double" : dtype ? df_dtype_name(dtype) : "Index";
}

static const char *computed_type(df_dtype dtype) { return df_element_type(df_dtype_is_half(dtype) ? DF_F32 : dtype); }

const char *df_tensor_role(const df_tensor_use *tensor) {
  return tensor->buffer < 0 ? "saved" : tensor->written ? "out" : "in";
}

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
  return it->kind <= DF_CODE_COLUMN || it->kind == DF_CODE_LITERAL || it->kind == DF_CODE_SCALAR ||
         it->kind == DF_CODE_REDUCE;
}

static void put_name(const df_writer *w, df_code code, bool in_lane) {
  const df_instruction *it = at(w, code);
  in_lane = in_lane && !w->uniform[code];
  const char *lane = in_lane ? "j" : "0";
  switch (it->kind) {
  case DF_CODE_NONE: df_text_put(w->text, "true"); break;
  case DF_CODE_SIZE:
    if (it->slot >= 0)
      df_text_printf(w->text, "n%d", it->slot);
    else
      put_literal(w->text, DF_NO_DTYPE, it->number);
    break;
  case DF_CODE_ROW: df_text_put(w->text, in_lane ? "(at.row + j)" : "at.row"); break;
  case DF_CODE_COLUMN: df_text_put(w->text, in_lane ? "(at.column + j)" : "at.column"); break;
  case DF_CODE_LITERAL: put_literal(w->text, it->dtype, it->number); break;
  case DF_CODE_SCALAR:
    df_text_printf(w->text, df_dtype_is_half(it->dtype) ? "bits_of(scalar%d)[0]" : "scalar%d", (int)it->number.integer);
    break;
  case DF_CODE_REDUCE:
    df_text_printf(w->text, "stage%d[%s].r%d.result()", df_pass_of(it), lane, (int)it->number.integer);
    break;
  default:
    if (w->scope.has[code] & DF_HAS_ALL)
      df_text_printf(w->text, "x%d[%s]", code, lane);
    else
      df_text_printf(w->text, "%s%d%s", it->dtype ? "v" : "at", code, in_lane ? "j" : "");
  }
}

static void put_format(const df_writer *w, const char *format, va_list arguments) {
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
    if (*format == 'd') df_text_printf(w->text, "%d", number);
    if (*format == 'F' || *format == 'L') put_name(w, number, *format == 'L');
    if (*format == 'T') df_text_put(w->text, computed_type(at(w, number)->dtype));
    if (*format == 'E') df_text_put(w->text, df_element_type(at(w, number)->dtype));
    if (*format == 'P')
      df_text_printf(w->text, "%s<%s, %d>", df_class_of(w->key, at(w, number)) == DF_ACCESS_WINDOW ? "Window" : "Pack",
                     df_element_type(at(w, number)->dtype), w->uniform[number] ? 1 : w->form->width);
  }
}

static void put(const df_writer *w, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  put_format(w, format, arguments);
  va_end(arguments);
}

static void indent(const df_writer *w) { df_text_printf(w->text, "%*s", 2 * w->depth, ""); }

void df_line(df_writer *w, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  if (*format) indent(w);
  put_format(w, format, arguments);
  df_text_put(w->text, "\n");
  va_end(arguments);
}

void df_close(df_writer *w, const df_scope_state *outer, const char *ending) {
  w->depth--;
  w->scope = *outer;
  df_line(w, "}%s", ending);
}

/* ---- Scalar instructions */

/* The CUDA text of an instruction, with $0, $1 and $2 for its operands, and $T for its element type. */
static const char *pattern_of(const df_writer *w, const df_instruction *it, bool in_lane, bool uniform) {
  const df_instruction *first = at(w, it->operands[0]), *last = at(w, it->operands[2]);
  switch (it->kind) {
  case DF_CODE_TERM:
    if (last->slot < 0 && last->number.integer == 1) return it->operands[0] ? "$0 + $1" : "$1";
    return it->operands[0] ? "$0 + $1 * $2" : "$1 * $2";
  case DF_CODE_QUOTIENT:
    if (at(w, it->operands[1])->slot < 0) return first->nonnegative ? "$0 / $1" : "floor_divide($0, $1)";
    return first->nonnegative ? "$0 / Divisor{$1_multiplier, $1_shift}"
                              : "floor_divide($0, Divisor{$1_multiplier, $1_shift})";
  case DF_CODE_TO_INDEX: return "Index($0)";
  case DF_CODE_NEGATIVE: return "Signed($0) < 0";
  case DF_CODE_FROM_INDEX: return "Signed($0)";
  case DF_CODE_REPORT:
    return in_lane   ? "report(fault, at.owns(j) && $1, $0)"
           : uniform ? "report(fault, at.live && $1, $0)"
                     : "report(fault, at.owns(0) && $1, $0)";
  default: break;
  }
  if (it->op == DF_OP_COUNT) return it->text;
  if (it->op == DF_OP_CAST) return "convert<$T>($0)";
  bool on_reals = df_dtype_is_real(at(w, it->operands[df_ops[it->op].arity - 1])->dtype);
  return on_reals ? df_ops[it->op].cuda_real : df_ops[it->op].cuda_integer;
}

static void write_statement(df_writer *w, df_code code, bool in_lane) {
  const df_instruction *it = at(w, code);
  indent(w);
  put(w, in_lane ? "const %T %L = " : "const %T %F = ", code, code);
  for (const char *c = pattern_of(w, it, in_lane, w->uniform[code]); *c; c++) {
    if (*c != '$')
      df_text_append(w->text, c, 1);
    else if (*++c == 'T')
      put(w, "%E", code);
    else
      put_name(w, it->operands[*c - '0'], in_lane);
  }
  put(w, ";\n");
  w->scope.has[code] |= in_lane ? DF_HAS_LANE : DF_HAS_FIRST;
}

/* Brings an instruction's value at lane 0, or at lane j, into scope. Inside a loop over the lanes, `prepare` must have
 * run ahead of it. */
static void need(df_writer *w, df_code code, bool in_lane) {
  const df_instruction *it = at(w, code);
  in_lane = in_lane && !w->uniform[code];
  if (is_inline(it) || w->scope.has[code] & (DF_HAS_ALL | (in_lane ? DF_HAS_LANE : DF_HAS_FIRST))) return;
  if (it->kind == DF_CODE_LOAD) {
    df_write_load(w, code);
    return;
  }
  for (int k = 0; k < DF_COUNT(it->operands); k++) need(w, it->operands[k], in_lane);
  write_statement(w, code, in_lane);
}

static void prepare_operands(df_writer *w, df_code code, bool *seen);

/* Writes all that an instruction needs from outside the loop over the lanes. */
static void prepare(df_writer *w, df_code code, bool *seen) {
  if (seen[code] || is_inline(at(w, code)) || w->scope.has[code] & DF_HAS_ALL) return;
  seen[code] = true;
  if (w->uniform[code] || at(w, code)->kind == DF_CODE_LOAD)
    need(w, code, false);
  else
    prepare_operands(w, code, seen);
}

static void prepare_operands(df_writer *w, df_code code, bool *seen) {
  for (int k = 0; k < DF_COUNT(at(w, code)->operands); k++) prepare(w, at(w, code)->operands[k], seen);
}

/* ---- Loads and stores */

static void need_place(df_writer *w, const df_instruction *access, bool in_lane) {
  need(w, access->operands[0], in_lane);
  need(w, access->operands[1], in_lane);
}

static const char *role_of(const df_writer *w, const df_instruction *access) {
  return df_tensor_role(&w->family->tensors.items[access->number.integer]);
}

/* The arguments of a vector's load, after `at`. */
static void end_vector_load(const df_writer *w, const df_instruction *load) {
  int tensor = (int)load->number.integer;
  put(w, "%s%d, %F, %F", role_of(w, load), tensor, load->operands[0], load->operands[1]);
  put(w, w->form->ragged || df_class_of(w->key, load) == DF_ACCESS_WINDOW ? ", length%d);\n" : ");\n", tensor);
}

static void write_lanes_load(df_writer *w, df_code code) {
  const df_instruction *load = at(w, code);
  bool seen[DF_MOST_INSTRUCTIONS] = {0};
  prepare_operands(w, code, seen);
  df_line(w, "Loose<%E, %d> x%d;", code, w->form->width, code);
  df_scope_state outer = df_open(w, "FOR(j, %d) {", w->form->width);
  need_place(w, load, true);
  df_line(w, "x%d.lane[j] = load_one(%s%d, %L, at.owns(j) && %L);", code, role_of(w, load), (int)load->number.integer,
          load->operands[0], load->operands[1]);
  df_close(w, &outer, "");
}

void df_write_load(df_writer *w, df_code code) {
  const df_instruction *load = at(w, code);
  df_access_class class = df_class_of(w->key, load);
  int tensor = (int)load->number.integer;
  if (w->scope.has[code] & DF_HAS_ALL) return;

  if (class != DF_ACCESS_LANES && class != DF_ACCESS_TILE) need_place(w, load, false);
  if (class == DF_ACCESS_TILE) {
    df_line(w, "const auto x%d = tile%d.read(team, at);", code, code);
  } else if (class == DF_ACCESS_LANES) {
    write_lanes_load(w, code);
  } else if (class == DF_ACCESS_SPLAT) {
    df_line(w, "const auto x%d = load_one(%s%d, %F, at.live && %F);", code, role_of(w, load), tensor, load->operands[0],
            load->operands[1]);
  } else if (class == DF_ACCESS_PAIRS) {
    int flags = w->key->classes[load->access];
    df_line(w, "const auto x%d = load_pairs<%d, %d, %d>(at, %s%d, %F, length%d);", code,
            flags & DF_ACCESS_TWICE ? 2 : 1, flags & DF_ACCESS_SKIPPING ? 2 : 1, flags & DF_ACCESS_ODD ? 1 : 0,
            role_of(w, load), tensor, load->operands[0], tensor);
  } else if (class == DF_ACCESS_RUN) {
    df_line(w, "const auto x%d = load_run(at, %s%d, %F, %F);", code, role_of(w, load), tensor, load->operands[0],
            load->operands[1]);
  } else {
    indent(w);
    put(w, "const auto x%d = load_%s(at, ", code, class == DF_ACCESS_WINDOW ? "window" : "vector");
    end_vector_load(w, load);
  }
  w->scope.has[code] |= DF_HAS_ALL;
}

void df_write_staging(df_writer *w, df_code code) {
  if (df_class_of(w->key, at(w, code)) != DF_ACCESS_VECTOR) {
    df_write_load(w, code);
    df_line(w, "staged%d.write(slot, x%d);", code, code);
    return;
  }
  need_place(w, at(w, code), false);
  indent(w);
  put(w, "staged%d.copy(slot, at, ", code);
  end_vector_load(w, at(w, code));
}

void df_write_tile(df_writer *w, df_code code) {
  const df_instruction *access = at(w, code);
  df_scope_state outer = df_open(w, "const Tile<%E> tile%d(shared, team, [&](decltype(at) at) {", code, code);
  memset(&w->scope, 0, sizeof w->scope); /* what is in scope is for this thread's row, not the block's first */
  need(w, access->operands[0], false);
  df_line(w, "return %s%d + Signed(%F);", role_of(w, access), (int)access->number.integer, access->operands[0]);
  df_close(w, &outer, "(team.corner()));");
  if (access->kind == DF_CODE_LOAD) df_line(w, "tile%d.fill();", code);
}

/* ---- Targets. Each has a part ahead of the loop over the lanes, one inside it, and one after it. */

static bool is_one_store(const df_writer *w, const df_instruction *it) {
  return it->kind == DF_CODE_STORE && df_class_of(w->key, it) == DF_ACCESS_SPLAT;
}

static bool is_packed_store(const df_writer *w, const df_instruction *it) {
  return it->kind == DF_CODE_STORE && !is_one_store(w, it) && df_class_of(w->key, it) != DF_ACCESS_LANES;
}

/* Returns whether the target has a part inside the loop. */
static bool write_ahead(df_writer *w, df_code code, bool *seen) {
  const df_instruction *it = at(w, code);
  if (is_one_store(w, it)) {
    need_place(w, it, false);
    need(w, it->operands[2], false);
    df_line(w, "store_one(%s%d, %F, at.live && %F, %F);", role_of(w, it), (int)it->number.integer, it->operands[0],
            it->operands[1], it->operands[2]);
    return false;
  }
  if (it->kind < DF_CODE_REDUCE && (w->uniform[code] || it->kind == DF_CODE_LOAD)) {
    need(w, code, false);
    return false;
  }
  if (is_packed_store(w, it))
    prepare(w, it->operands[2], seen);
  else
    prepare_operands(w, code, seen);
  if (it->kind < DF_CODE_REDUCE || it->kind == DF_CODE_SCAN || is_packed_store(w, it))
    df_line(w, "%T x%d[%d];", code, code, w->form->width);
  return true;
}

/* Lanes that hang over the end of the rows have states of their own, which are never stored. */
static void write_accumulation(df_writer *w, const df_instruction *it) {
  const char *lane = w->form->down ? "j" : "0";
  bool masked = w->form->ragged && !w->form->down;
  indent(w);
  if (masked || it->operands[1])
    put(w, !it->operands[1] ? "if (at.owns(j)) " : masked ? "if (at.owns(j) && %L) " : "if (%L) ", it->operands[1]);
  if (it->kind == DF_CODE_CLOSE)
    put(w, "closed[slot][j]");
  else if (w->form->holding == DF_HOLD_RELOAD)
    put(w, "part[%s]", lane);
  else
    put(w, "stage%d[%s]", df_pass_of(it), lane);
  put(w, it->operands[2] ? ".r%d.add(%L, %L" : ".r%d.add(%L", (int)it->number.integer, it->operands[0],
      it->operands[2]);
  if (it->op == DF_ARGMAX || it->op == DF_ARGMIN) put(w, w->form->down ? ", at.column" : ", at.column + j");
  put(w, ");\n");
}

static void write_inside(df_writer *w, df_code code) {
  const df_instruction *it = at(w, code);
  const df_code *operands = it->operands;
  if (it->kind < DF_CODE_REDUCE || is_packed_store(w, it)) {
    df_code value = it->kind == DF_CODE_STORE ? operands[2] : code;
    need(w, value, true);
    df_line(w, "x%d[j] = %L;", code, value);
    return;
  }
  for (int k = 0; k < DF_COUNT(it->operands); k++) need(w, operands[k], true);
  if (it->kind == DF_CODE_SCAN)
    df_line(w, "x%d[j] = at.owns(j) ? %L : 0;", code, operands[0]);
  else if (it->kind != DF_CODE_STORE)
    write_accumulation(w, it);
  else
    df_line(w, "store_one(%s%d, %L, at.owns(j) && %L, %L);", role_of(w, it), (int)it->number.integer, operands[0],
            operands[1], operands[2]);
}

static void write_after(df_writer *w, df_code code) {
  const df_instruction *it = at(w, code);
  if (it->kind < DF_CODE_REDUCE || it->kind == DF_CODE_SCAN) w->scope.has[code] |= DF_HAS_ALL;
  if (df_class_of(w->key, it) == DF_ACCESS_TILE) df_line(w, "tile%d.write(team, at, x%d);", code, code);
  if (!is_packed_store(w, it) || df_class_of(w->key, it) == DF_ACCESS_TILE) return;
  need_place(w, it, false);
  df_line(w, "store_%s(at, %s%d, %F, %F, x%d);", df_class_of(w->key, it) == DF_ACCESS_RUN ? "run" : "vector",
          role_of(w, it), (int)it->number.integer, it->operands[0], it->operands[1], code);
}

void df_write_targets(df_writer *w, const bool *targets) {
  bool seen[DF_MOST_INSTRUCTIONS] = {0}, looped[DF_MOST_INSTRUCTIONS] = {0}, any = false;
  int count = w->program->code.count;
  for (df_code code = 1; code < count; code++) any |= looped[code] = targets[code] && write_ahead(w, code, seen);
  if (!any) return;
  df_scope_state outer = df_open(w, "FOR(j, %d) {", w->form->width);
  for (df_code code = 1; code < count; code++)
    if (looped[code]) write_inside(w, code);
  df_close(w, &outer, "");
  for (df_code code = 1; code < count; code++)
    if (looped[code]) write_after(w, code);
}
