/* A model repeats its layers. Steps that do the same work on other tensors are twins, and at a new size only the first
 * of them is worked out. */
#include "runtime/executable.h"

static void put_bytes(df_text *key, const void *items, int count, size_t size) {
  df_text_append(key, (const char *)&count, sizeof count);
  if (count) df_text_append(key, items, (size_t)count * size);
}

static void put_layouts(df_text *key, const df_lowered_step *step, df_value product) {
  int count = df_tensor_count(product);
  int64_t head[] = {(int64_t)(uintptr_t)step->library, product->as.epilogue, step->siblings, step->weight_stride,
                    step->bias_stride};
  put_bytes(key, head, DF_COUNT(head), sizeof *head);
  for (const df_access *access = step->accesses; access < step->accesses + count; access++) {
    const df_form *form = &access->form;
    put_bytes(key, (int[]){(int)form->dtype, access->offset}, 2, sizeof(int));
    put_bytes(key, form->shape, form->rank, sizeof(int));
    put_bytes(key, form->strides, form->strides ? form->rank : 0, sizeof(int));
  }
}

void df_find_twins(df_executable *executable) {
  const df_plan *plan = executable->plan;
  df_arena arena = {.env = executable->arena.env};
  df_text key = {.env = arena.env};
  df_table firsts = {0};
  for (int s = 0; s < plan->step_count && !df_failed(arena.env); s++) {
    df_lowered_step *step = &executable->steps[s];
    step->twin = s;
    if (!step->family && !step->library->goes_by_layout) continue;
    key.length = 0;
    df_text_put(&key, s < plan->setup_count ? "once" : "each");
    if (step->family)
      put_bytes(&key, df_family_fingerprint(step->family), 2, sizeof(uint64_t));
    else
      put_layouts(&key, step, plan->steps[s].nodes[0]);
    const df_lowered_step *first = df_table_find(&firsts, df_text_string(&key), key.length);
    if (first)
      step->twin = first->twin;
    else
      df_table_set(&firsts, &arena, df_text_string(&key), key.length, step);
  }
  df_text_free(&key);
  df_arena_free(&arena);
}
