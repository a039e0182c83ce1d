/* The table of library ops, and the tasks that several rows make. */
#include "libraries/rows.h"

#include "base/checked.h"
#include "kernels/cuda/device.h"

enum { KERNEL_THREADS = 256 };

const df_library *df_library_of(df_value node) {
  static const df_library *const rows[DF_LIBRARY_OP_COUNT] = {
      [DF_LIBRARY_CONVOLUTION] = &df_convolution_row, [DF_LIBRARY_PUT] = &df_put_row,
      [DF_LIBRARY_ARGSORT] = &df_argsort_row,         [DF_LIBRARY_SEARCH_SORTED] = &df_search_row,
      [DF_LIBRARY_READ_SIZE] = &df_size_row,          [DF_LIBRARY_RANDOM_SEED] = &df_seed_row,
  };
  if (node->kind == DF_NODE_LIBRARY) return rows[node->as.library->op];
  if (node->kind == DF_NODE_MATMUL) return node->as.epilogue ? &df_biased_product_row : &df_product_row;
  return node->kind == DF_NODE_OPAQUE ? &df_host_row : NULL;
}

const df_launch df_library_kernels[] = {
    [DF_SORT_TILES] = {.kernel = "df_sort_tiles"},
    [DF_MERGE_RUNS] = {.kernel = "df_merge_runs"},
    [DF_PUT_ROWS] = {.kernel = "df_put_rows"},
    [DF_SEARCH_SORTED] = {.kernel = "df_search_sorted"},
    [DF_CONVOLVE] = {.kernel = "df_convolve"},
    [DF_TURN_TAPS] = {.kernel = "df_turn_taps"},
    [DF_DEPTHWISE_F16] = {.kernel = "df_depthwise_f16"},
    [DF_DEPTHWISE_BF16] = {.kernel = "df_depthwise_bf16"},
    [DF_DEPTHWISE_F32] = {.kernel = "df_depthwise_f32"},
    [DF_NEXT_SEED] = {.kernel = "df_next_seed"},
    [DF_FIND_ROWS] = {.kernel = "df_find_rows"},
    [DF_PUT_PACKS] = {.kernel = "df_put_packs"},
    [DF_FINISH_PRODUCT] = {.kernel = "df_finish_product"},
};

void df_library_source(df_text *text) {
  df_text_printf(text, "%s\n%s\n%s\n%s\n%s\n%s\n%s\n%s", df_device_ptx, df_device_elements, df_device_sort,
                 df_device_put, df_device_convolve, df_device_depthwise, df_device_seed, df_device_finish);
}

df_operand df_type_operand(df_dtype dtype) {
  enum { UNSIGNED, SIGNED, REAL, BRAIN_REAL };
  int kind = dtype == DF_BF16            ? BRAIN_REAL
             : df_dtype_is_real(dtype)   ? REAL
             : df_dtype_is_signed(dtype) ? SIGNED
                                         : UNSIGNED;
  return df_number_operand((int64_t)df_dtype_size(dtype) | (int64_t)kind << 32);
}

df_task df_kernel_task(const df_job *job, int kernel, int64_t items, int operand_count, const df_operand *operands) {
  df_task task = {.command = job->command, .launch = kernel};
  task.command.kind = DF_COMMAND_KERNEL;
  task.command.kernel = df_library_kernels[kernel].kernel;
  task.command.variant = task.command.kernel + sizeof "df_" - 1;
  task.command.operand_count = operand_count;
  task.command.operands = df_arena_copy(job->arena, operands, (size_t)operand_count, sizeof *operands);
  task.command.threads = (uint32_t)df_min64(KERNEL_THREADS, job->target->block_threads);
  task.command.blocks =
      (uint32_t)df_min64(df_ceil_div(df_max64(items, 1), task.command.threads), job->target->grid_blocks);
  task.command.cluster_blocks = 1;
  return task;
}

df_task df_described_task(const df_job *job, const df_library *library, df_text *attributes) {
  df_value node = job->node;
  df_task task = {.command = job->command,
                  .library = library,
                  .tensors = job->tensors,
                  .scratch = job->scratch,
                  .scratch_bytes = job->scratch_bytes};
  df_opaque_call call = {.op = node->as.opaque,
                         .id = df_host_id(node),
                         .input_count = node->operand_count,
                         .output_count = df_tensor_count(node) - node->operand_count,
                         .inputs = job->tensors,
                         .outputs = job->tensors + node->operand_count};
  if (attributes) {
    df_opaque_op op = {.size = sizeof op, .name = df_node_op_name(node), .result_count = 1};
    op.attributes = df_arena_string(job->arena, df_text_string(attributes), attributes->length);
    call.op = df_arena_copy(job->arena, &op, 1, sizeof op);
    df_text_free(attributes);
  }
  task.command.kind = DF_COMMAND_OPAQUE;
  task.command.opaque = task.opaque = df_arena_copy(job->arena, &call, 1, sizeof call);
  return task;
}
