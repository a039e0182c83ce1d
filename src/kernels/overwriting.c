/* Whether a group may store one tensor over another that it loads.
 *
 * Each element is stored at one point of the loop. So it is enough that an element's old value counts only at that
 * point, and is not loaded in any pass or kernel after the store's. Within a point and a pass, every schedule loads
 * before it stores. This must hold on every route, since sizes choose among those. */
#include "kernels/routes.h"

static int tensor_of(const df_family *family, int buffer) {
  int tensor = family->tensors.count - 1;
  while (tensor >= 0 && family->tensors.items[tensor].buffer != buffer) tensor--;
  return tensor;
}

static bool is_access_to(const df_instruction *it, df_instruction_kind kind, int tensor) {
  return it->kind == kind && it->number.integer == tensor;
}

/* The depth of this recursion is within the limit on a group's instructions. */
static bool implies(const df_program *program, df_code guard, df_code other) {
  if (!other || guard == other) return true;
  const df_instruction *it = df_code_at(program, guard);
  return df_computes(it, DF_OP_AND) &&
         (implies(program, it->operands[0], other) || implies(program, it->operands[1], other));
}

static bool ends_at_its_point(const df_instruction *it) {
  return df_is_effect(it) || it->kind == DF_CODE_REDUCE || it->kind == DF_CODE_SCAN;
}

static bool is_in_time(const df_program *program, const df_instruction *user, const df_instruction *load,
                       const df_instruction *store) {
  int pass = user->kind == DF_CODE_SCAN ? 0 : df_pass_of(user), last = df_pass_of(store);
  if (last < 0 ? pass >= 0 : pass < 0 || pass > last) return false;
  return implies(program, load->operands[1], store->operands[1]) ||
         implies(program, user->operands[1], store->operands[1]);
}

static bool is_used_in_time(const df_program *program, const df_instruction *load, const df_instruction *store) {
  bool depends[DF_MOST_INSTRUCTIONS + 1] = {false};
  depends[df_code_of(program, load)] = true;
  for (const df_instruction *it = load + 1; it < program->code.items + program->code.count; it++) {
    if (!depends[it->operands[0]] && !depends[it->operands[1]] && !depends[it->operands[2]]) continue;
    if (!ends_at_its_point(it))
      depends[df_code_of(program, it)] = true;
    else if (!is_in_time(program, it, load, store))
      return false;
  }
  return true;
}

static bool route_allows(const df_family *family, const df_route *route, int written, int read) {
  bool is_stored = false;
  for (int i = 0; i < route->count; i++) {
    const df_program *program = &family->programs.items[route->programs[i]].program;
    const df_instruction *store = NULL;
    DF_EACH_INSTRUCTION(program, it) {
      if (!is_access_to(it, DF_CODE_STORE, written)) continue;
      if (store) return false;
      store = it;
    }
    DF_EACH_INSTRUCTION(program, it) {
      if (!is_access_to(it, DF_CODE_LOAD, read)) continue;
      if (is_stored || (store && (it->operands[0] != store->operands[0] || !is_used_in_time(program, it, store))))
        return false;
    }
    is_stored |= store != NULL;
  }
  return true;
}

bool df_family_may_overwrite(const df_family *family, int written, int read) {
  int to = tensor_of(family, written), from = tensor_of(family, read);
  if (to < 0 || from < 0) return true;
  bool allows = !family->is_chain &&
                df_dtype_size(family->tensors.items[to].dtype) == df_dtype_size(family->tensors.items[from].dtype);
  for (int i = 0; allows && i < family->route_count; i++) /* a jammed one only has several points of the plainest */
    allows = family->routes[i].jammed_rows || route_allows(family, &family->routes[i], to, from);
  return allows;
}
