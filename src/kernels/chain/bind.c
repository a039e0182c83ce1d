/* From a chain's candidate to its variant, launches and arguments. */
#include "kernels/chain/chain.h"

#include "base/checked.h"

#include <string.h>

enum { MOST_TOGETHER = 512 };

typedef struct binder {
  df_binding binding;
  const df_chain_problem *problem;
  const df_chain_candidate *candidate;
  df_chain_tiling tiling;
  bool narrows; /* integers that are made of indices have 32 bits */
} binder;

/* ---- The program */

/* How far an index moves from one key to the next; -1 where that varies. */
static int64_t step_by_key(const df_chain_problem *p, df_code index) {
  const df_instruction *it = df_code_at(p->program, index);
  if (!(p->dependences[index] & DF_ON_KEY)) return 0;
  if (it->kind != DF_CODE_TERM) return it->kind == DF_CODE_COLUMN ? 1 : -1;
  int64_t sum = step_by_key(p, it->operands[0]), own = step_by_key(p, it->operands[1]);
  if (own && df_size_of(p->call, p->program, it->operands[2]) != 1) return -1;
  return sum < 0 || own < 0 ? -1 : sum + own;
}

/* A lane's pack is a pair of keys. */
static df_access_class class_of(const binder *b, const df_instruction *load) {
  const df_chain_problem *p = b->problem;
  if (b->candidate->is_general || p->dependences[load->operands[1]] & DF_ON_KEY ||
      step_by_key(p, load->operands[0]) != 1)
    return DF_ACCESS_SCATTERED;
  bool is_aligned = p->keys % 2 == 0 && df_chain_multiple(p, load->operands[0]) % 2 == 0 &&
                    p->call->misalignments[load->number.integer] % (2 * df_dtype_size(load->dtype)) == 0;
  return is_aligned ? DF_ACCESS_VECTOR : DF_ACCESS_RUN;
}

static bool is_narrowed(const binder *b, df_code code) {
  return b->narrows && df_code_at(b->problem->program, code)->dtype == DF_I64 && b->problem->magnitudes[code] >= 0;
}

static df_code copy(binder *b, df_code code);

/* An operand that was narrowed is widened again, unless its user is narrow too or takes any integer. */
static df_code copy_operand(binder *b, const df_instruction *user, df_code operand) {
  df_code copied = copy(b, operand);
  bool takes_any = user->kind == DF_CODE_COMPUTE && user->op != DF_OP_TEXT &&
                   (user->op == DF_OP_CAST || df_ops[user->op].traits & DF_GIVES_BOOL);
  if (!is_narrowed(b, operand) || takes_any || is_narrowed(b, df_code_of(b->problem->program, user))) return copied;
  df_instruction wide = {.kind = DF_CODE_COMPUTE, .op = DF_OP_CAST, .dtype = DF_I64, .operands = {copied}};
  wide.uniform = df_code_at(&b->binding.kernel.program, copied)->uniform;
  return df_program_append(&b->binding.kernel.program, wide);
}

static df_code copy_anew(binder *b, df_code code) {
  const df_chain_problem *p = b->problem;
  const df_instruction *old = df_code_at(p->program, code);
  if (old->kind == DF_CODE_SIZE) return df_bind_size(&b->binding, p->call, p->program, code);
  df_instruction it = *old;
  for (int k = 0; k < DF_COUNT(it.operands); k++) {
    bool divides = k == 1 && it.kind == DF_CODE_QUOTIENT && df_code_at(p->program, old->operands[k])->entry >= 0;
    it.operands[k] = divides ? df_bind_divisor(&b->binding, df_size_of(p->call, p->program, old->operands[k]))
                             : copy_operand(b, old, old->operands[k]);
  }
  it.uniform = !(p->dependences[code] & (DF_ON_KEY | DF_ON_PRODUCT));
  if (is_narrowed(b, code)) it.dtype = DF_I32;
  if (it.kind == DF_CODE_LOAD) {
    it.access = (uint8_t)class_of(b, old);
    b->tiling.paired |= it.access == DF_ACCESS_VECTOR;
    df_bind_tensor(&b->binding, p->call, old, false);
  }
  df_bind_what_it_names(&b->binding, old);
  return df_program_append(&b->binding.kernel.program, it);
}

/* The depth of this recursion is within the limit on a group's instructions. */
static df_code copy(binder *b, df_code code) {
  df_code *copies = b->binding.copies;
  if (!code || copies[code] || df_failed(b->binding.arena->env)) return copies[code];
  return copies[code] = copy_anew(b, code);
}

static bool is_written_out(const binder *b, int part) {
  return part < DF_GIVES_STRIDE || (part >= DF_GIVES_SCORE && !(b->candidate->omitted >> part & 1));
}

/* ---- The fields of a Chain, in their order */

static void bind_radix(df_binding *binding, const char *name, int64_t count) {
  df_bind_index(binding, name, count);
  int first = binding->kernel.parameters.count;
  df_bind_divisor(binding, count);
  for (int i = first; i < binding->kernel.parameters.count; i++) binding->kernel.parameters.items[i].role = DF_FOR_LOOP;
}

/* As many groups as have their keys and values in the L2 cache together. */
static int64_t groups_together(const binder *b) {
  const df_chain_problem *p = b->problem;
  double bytes = (double)p->keys * (double)(p->width + p->value_width) * (double)df_dtype_size(p->dtype);
  double fitting = 0.6 * p->call->target->cache_bytes / (1 + bytes) * (b->tiling.folded ? 1 : (double)p->sharing);
  int64_t count = df_min64(b->candidate->groups, fitting < MOST_TOGETHER ? (int64_t)fitting : MOST_TOGETHER);
  while (count > 1 && b->candidate->groups % count) count--;
  return df_max64(count, 1);
}

static void bind_fields(binder *b, int64_t items) {
  static const char *const matrices[] = {"queries", "keys", "values", "result"};
  static const char *const strides[] = {"query_stride", "key_stride", "value_stride", "result_stride"};
  const df_chain_problem *p = b->problem;
  const df_chain_candidate *c = b->candidate;
  df_binding *binding = &b->binding;
  for (int i = 0; i < DF_MATRIX_COUNT; i++)
    df_bind_parameter(
        binding, (df_parameter){i == DF_RESULT_MATRIX ? "Element *" : "const Element *", matrices[i], -1, DF_FOR_LOOP},
        (df_argument){DF_ARGUMENT_TENSOR, 8, p->parts[DF_GIVES_START + i]->number.integer});
  df_bind_parameter(binding, (df_parameter){"float *", "parts", -1, DF_FOR_LOOP},
                    (df_argument){c->pieces > 1 ? DF_ARGUMENT_SCRATCH : DF_ARGUMENT_NUMBER, 8, 0});
  for (int i = 0; i < DF_MATRIX_COUNT; i++) df_bind_index(binding, strides[i], p->strides[i]);
  int64_t heads = b->tiling.folded ? p->sharing : 1;
  df_bind_index(binding, "result_step", p->step);
  df_bind_index(binding, "key_count", p->keys);
  df_bind_index(binding, "width", p->width);
  df_bind_index(binding, "value_width", p->value_width);
  df_bind_index(binding, "items", items);
  df_bind_index(binding, "heads", heads);
  df_bind_index(binding, "rows", heads * p->queries);
  bind_radix(binding, "query_count", p->queries);
  bind_radix(binding, "pieces", c->pieces);
  bind_radix(binding, "slices", c->slices);
  bind_radix(binding, "blocks", c->blocks);
  bind_radix(binding, "together", b->tiling.bounded ? groups_together(b) : 1);
}

static void bind_maps(binder *b, df_bound_way *bound) {
  static const char *const names[] = {"query_map", "key_map", "value_map"};
  const df_chain_problem *p = b->problem;
  for (int i = 0; i < DF_RESULT_MATRIX; i++) {
    int64_t tensor = p->parts[DF_GIVES_START + i]->number.integer;
    df_bind_parameter(&b->binding, (df_parameter){"const __grid_constant__ TensorMap", names[i], -1, DF_FOR_INDEX},
                      (df_argument){DF_ARGUMENT_TENSOR, DF_TENSOR_MAP_BYTES, tensor});
    bound->maps[bound->map_count++] =
        (df_tensor_map){.sizes = {(uint64_t)(i == DF_VALUE_MATRIX ? p->value_width : p->width),
                                  (uint64_t)(i == DF_QUERY_MATRIX ? p->queries : p->keys),
                                  (uint64_t)df_length_of(p->call, tensor) / 8 + 1},
                        .strides = {2 * (uint64_t)p->strides[i], DF_VECTOR_SIZE},
                        .box = {64, i == DF_QUERY_MATRIX ? b->tiling.rows : b->tiling.keys, 1}};
  }
}

/* ---- Launches */

static void add_launch(binder *b, df_bound_way *bound, const char *name, df_launch launch) {
  strncpy(launch.kernel, name, sizeof launch.kernel - 1);
  launch.cluster_blocks = 1;
  launch.awaits = true;
  launch.argument_count = b->binding.arguments.count;
  (void)DF_PUSH(b->binding.arena, &bound->launches, launch);
}

bool df_bind_chain(const df_chain_problem *p, const df_chain_candidate *c, df_bound_way *bound) {
  df_arena *arena = p->call->arena;
  const df_target *target = p->call->target;
  bool is_narrow = p->is_narrow && !c->is_general;
  binder b = {{.arena = arena, .copies = DF_NEW(arena, df_code, p->program->code.count)},
              p,
              c,
              c->tiling,
              is_narrow && !p->has_wide_integers};
  df_kernel *kernel = &b.binding.kernel;
  kernel->head.index_bits = is_narrow ? 32 : 64;
  kernel->head.tiling.width = 2;
  kernel->program.arena = arena;
  int64_t items = df_chain_has_work(p) ? c->groups * c->blocks * c->slices * c->pieces : 0;
  if (!b.binding.copies) return false;
  if (c->tiling.by_warpgroups) bind_maps(&b, bound);
  bind_fields(&b, items);
  for (int part = 0; part < DF_CHAIN_PART_COUNT; part++)
    if (p->parts[part] && is_written_out(&b, part)) copy(&b, df_code_of(p->program, p->parts[part]));

  int64_t blocks = df_min64(items, c->tiling.by_warpgroups ? target->multiprocessors : target->grid_blocks);
  add_launch(
      &b, bound, "df_chain",
      (df_launch){.blocks = (uint32_t)blocks, .threads = c->tiling.block, .shared_bytes = (uint32_t)c->shared_bytes});
  if (c->tiling.split)
    add_launch(&b, bound, "df_chain_merge",
               (df_launch){.blocks = c->pieces > 1 ? (uint32_t)(p->batch * p->queries) : 0, .threads = 32});
  bound->arguments.items = b.binding.arguments.items;
  bound->arguments.count = b.binding.arguments.count;
  df_text_append(&bound->variant, (const char *)&b.tiling, sizeof b.tiling);
  df_kernel_save(&bound->variant, kernel);
  return !df_failed(arena->env) && bound->arguments.count <= DF_MOST_ARGUMENTS;
}
