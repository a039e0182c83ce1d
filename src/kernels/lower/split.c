/* Programs that each do a part of another's work. */
#include "kernels/lower/lower.h"

typedef struct part {
  const df_program *whole;
  df_arena *arena;
  bool *needed;            /* by instruction; the caller marks the effects that it wants */
  int pass;                /* values of a row that earlier passes found are loaded */
  int *saved;              /* by instruction: 1 more than the tensor that has it, or 0; NULL if nothing is saved */
  df_tensor_uses *tensors; /* which gains those */
} part;

static bool comes_from_earlier_pass(const part *p, const df_instruction *it) {
  bool is_plain_value = it->dtype != DF_NO_DTYPE && !df_is_effect(it) && !df_is_one_pass_state(it);
  return p->saved && is_plain_value && !(it->varies & DF_BY_COLUMN) && it->depth > 0 && it->depth <= p->pass;
}

static void ask_to_save(part *p, df_code code) {
  df_dtype dtype = df_code_at(p->whole, code)->dtype;
  df_tensor_use saved = {.buffer = -1, .dtype = df_dtype_is_half(dtype) ? DF_F32 : dtype, .written = true};
  saved.length = df_code_at(p->whole, p->whole->rows)->dim;
  if (!p->saved[code] && DF_PUSH(p->arena, p->tensors, saved)) p->saved[code] = p->tensors->count;
}

/* After the last reduction nothing is done once for a row, so that pass is a map, and free to walk its axes as it
 * likes.
 */
static df_instruction row_of(const part *p) {
  bool is_map = p->saved && p->pass == p->whole->reducing_passes;
  return (df_instruction){
      .kind = DF_CODE_ROW, .varies = is_map ? DF_BY_ROW | DF_BY_COLUMN : DF_BY_ROW, .nonnegative = true};
}

static df_instruction saved_access(const part *p, df_program *program, df_code code, df_instruction_kind kind) {
  int tensor = p->saved[code] - 1;
  df_instruction access = {.kind = kind, .dtype = p->tensors->items[tensor].dtype, .number.integer = tensor};
  access.operands[0] = df_program_add(program, row_of(p));
  return access;
}

static bool is_saved_here(const part *p, df_code code) {
  return p->saved && p->saved[code] && df_code_at(p->whole, code)->depth == p->pass + 1;
}

static void mark_needed(part *p) {
  const df_program *whole = p->whole;
  p->needed[whole->rows] = p->needed[whole->columns] = true;
  for (df_code code = whole->code.count - 1; code > 0; code--) {
    const df_instruction *it = df_code_at(whole, code);
    p->needed[code] |= is_saved_here(p, code);
    if (!p->needed[code]) continue;
    if (comes_from_earlier_pass(p, it))
      ask_to_save(p, code);
    else
      for (int k = 0; k < DF_COUNT(it->operands); k++) p->needed[it->operands[k]] = true;
  }
}

static df_program copy_needed(part *p) {
  const df_program *whole = p->whole;
  df_program program = {.arena = p->arena, .multiplies = whole->multiplies};
  df_code *copies = DF_NEW(p->arena, df_code, whole->code.count);
  if (!copies) return program;
  mark_needed(p);
  for (df_code code = 1; code < whole->code.count && !df_failed(p->arena->env); code++) {
    const df_instruction *it = df_code_at(whole, code);
    if (!p->needed[code]) continue;
    bool is_loaded = comes_from_earlier_pass(p, it);
    df_instruction copy = is_loaded ? saved_access(p, &program, code, DF_CODE_LOAD) : df_instruction_copy(it, copies);
    if (it->kind == DF_CODE_ROW) copy = row_of(p);
    copy.kept = copy.handed_on = false;
    copies[code] = df_program_add(&program, copy);
    if (!is_saved_here(p, code)) continue;
    df_instruction store = saved_access(p, &program, code, DF_CODE_STORE);
    store.operands[2] = copies[code];
    df_program_add(&program, store);
  }
  program.rows = copies[whole->rows];
  program.columns = copies[whole->columns];
  if (!df_failed(p->arena->env)) df_program_mark_passes(&program);
  return program;
}

static part begin(const df_program *whole, df_arena *arena) {
  return (part){.whole = whole, .arena = arena, .needed = DF_NEW(arena, bool, whole->code.count)};
}

df_program df_program_unclosed(const df_program *program, df_arena *arena) {
  part p = begin(program, arena);
  if (!p.needed) return (df_program){0};
  DF_EACH_INSTRUCTION(program, it) p.needed[df_code_of(program, it)] = it->kind == DF_CODE_STORE;
  return copy_needed(&p);
}

df_program df_program_closed(const df_program *program, const df_tensor_uses *tensors, bool saves, df_arena *arena) {
  part p = begin(program, arena);
  if (!p.needed) return (df_program){0};
  DF_EACH_INSTRUCTION(program, it) {
    bool is_saving = it->kind == DF_CODE_STORE && tensors->items[it->number.integer].buffer < 0;
    p.needed[df_code_of(program, it)] = df_is_effect(it) && (saves || !is_saving);
  }
  return copy_needed(&p);
}

/* A store of one value for each row goes with the pass that finds it. */
static int pass_of_store(const df_instruction *store) {
  if (store->varies & DF_BY_COLUMN) return store->depth;
  return store->depth ? store->depth - 1 : 0;
}

/* From the last pass to the first, so that each knows what it has to save. */
void df_program_split(const df_program *program, df_tensor_uses *tensors, df_arena *arena, df_program *passes) {
  int *saved = DF_NEW(arena, int, program->code.count);
  for (int pass = program->pass_count - 1; pass >= 0; pass--) {
    part p = begin(program, arena);
    if (df_failed(arena->env)) return;
    p.pass = pass;
    p.saved = saved;
    p.tensors = tensors;
    DF_EACH_INSTRUCTION(program, it)
      p.needed[df_code_of(program, it)] = it->kind == DF_CODE_STORE && pass_of_store(it) == pass;
    passes[pass] = copy_needed(&p);
  }
}
