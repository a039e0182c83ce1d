/* A variant's translation unit: the device headers that it uses, and for each kernel its tiling, states and body. */
#include "kernels/emit.h"

#include "kernels/chain/chain.h"
#include "kernels/choose/tuning.h"
#include "kernels/cuda/device.h"

#include <string.h>

#define EACH_KERNEL(variant, kernel)                                                                                   \
  for (const char *next = (variant).bytes;                                                                             \
       next < (const char *)(variant).bytes + (variant).length && (next = df_kernel_load(next, &(kernel)));)

static bool uses_header(const df_kernel *kernel, const char *header) {
  if (header == df_device_scan) return kernel->program.scan;
  for (const char *const *used = kernel->head.schedule->headers; *used; used++)
    if (*used == header) return true;
  return false;
}

void df_write_common_headers(df_text *text, int index_bits) {
  df_text_put(text, "#pragma nv_diag_suppress 177, 550 // what a variant leaves unused\n\n");
  df_text_printf(text, "%s\ntypedef u%d Index;\ntypedef i%d Signed;\n\n", df_device_ptx, index_bits, index_bits);
  df_text_printf(text, "%s\n%s\n", df_device_pack, df_device_math);
}

static void write_headers(df_text *text, df_variant variant) {
  static const char *const optional[] = {df_device_peers, df_device_map,  df_device_fold,  df_device_threads,
                                         df_device_team,  df_device_tile, df_device_sweep, df_device_scan};
  df_kernel kernel;
  df_kernel_load(variant.bytes, &kernel);
  df_write_common_headers(text, kernel.head.index_bits);
  df_text_printf(text, "%s\n%s\n", df_device_reduce, df_device_loop);
  for (int i = 0; i < DF_COUNT(optional); i++) {
    bool is_used = false;
    EACH_KERNEL(variant, kernel) is_used |= uses_header(&kernel, optional[i]);
    if (is_used) df_text_printf(text, "%s\n", optional[i]);
  }
}

static void write_tiling(df_source_writer *w) {
  const df_tiling *t = w->tiling;
  df_in_scope outer = df_open(w, "struct Kernel%dTiling {", w->number);
  df_line(w, "static constexpr int BLOCK = %d, LANES = %d, ACROSS = %d, WIDTH = %d, SLOTS = %d, SURE_SLOTS = %d;",
          t->block, t->lanes, t->across, t->width, t->slots, t->sure_slots);
  df_line(w, "static constexpr int STATES = %d, STATE_BYTES = %d;", df_states_in_pack(t), w->kernel->head.state_bytes);
  df_line(w, "static constexpr bool OUTER = %s, RAGGED = %s, BLOCKED = %s, REPEATS = %s, LAST_USE = %s;",
          df_boolean(t->outer), df_boolean(t->ragged), df_boolean(t->blocked), df_boolean(t->repeats),
          df_boolean(t->last_use));
  df_line(w, "static constexpr bool IN_PIECES = %s, INTERLEAVED = %s, CLUSTER = %s;",
          df_boolean(t->split != DF_SPLIT_NONE), df_boolean(t->interleaved), df_boolean(t->split == DF_SPLIT_CLUSTER));
  df_close(w, &outer, ";\n");
}

static bool is_accumulated_in(const df_instruction *it, int pass) {
  return pass == DF_CLOSING ? it->kind == DF_CODE_CLOSE : it->kind == DF_CODE_REDUCE && df_pass_of(it) == pass;
}

/* The reductions that one pass accumulates travel together, so that they share its barriers. */
static void write_states(df_source_writer *w, int pass) {
  static const char *const states[] = {[DF_SUM] = "Sum",         [DF_PRODUCT] = "Product",
                                       [DF_MAX] = "Max",         [DF_MIN] = "Min",
                                       [DF_ANY] = "Max",         [DF_ALL] = "Min",
                                       [DF_ARGMAX] = "ArgMax",   [DF_ARGMIN] = "ArgMin",
                                       [DF_MOMENTS] = "Moments", [DF_EXPONENTIALS] = "Exponentials"};
  const char *opening = pass == DF_CLOSING ? "struct Kernel%dClosing {" : "struct Kernel%dPass%d {";
  df_in_scope outer = df_open(w, opening, w->number, pass);
  DF_EACH_INSTRUCTION(w->program, it)
    if (is_accumulated_in(it, pass))
      df_line(w, "%s<%T> r%d;", states[it->op], it->operands[0], (int)it->number.integer);
  df_in_scope merge = df_open(w, "template <class States> DEV void merge(const States &other) {");
  DF_EACH_INSTRUCTION(w->program, it)
    if (is_accumulated_in(it, pass))
      df_line(w, "r%d.merge(other.r%d);", (int)it->number.integer, (int)it->number.integer);
  df_close(w, &merge, "");
  df_close(w, &outer, ";\n");
}

static bool is_tensor(const df_parameter *parameter) {
  return parameter->role == DF_FOR_READING || parameter->role == DF_FOR_WRITING;
}

static void write_parameter(df_text *text, const df_parameter *parameter) {
  bool is_pointer = is_tensor(parameter) || strchr(parameter->type, '*');
  df_text_printf(text, "%s%s%s%s%s", parameter->role == DF_FOR_READING ? "const " : "", parameter->type,
                 is_tensor(parameter) ? " *" : "", is_pointer ? "" : " ", parameter->name);
  if (parameter->suffix >= 0) df_text_printf(text, "%d", parameter->suffix);
}

void df_write_parameters(df_text *text, const df_kernel *kernel) {
  enum { COLUMNS = 100 };
  size_t line_start = 0;
  if (kernel->head.is_batched) df_text_put(text, "const __grid_constant__ Batch batch");
  for (int i = 0; i < kernel->parameters.count; i++) {
    if (kernel->head.is_batched && is_tensor(&kernel->parameters.items[i])) continue;
    bool starts_line = !i || text->length - line_start > COLUMNS;
    df_text_printf(text, "%s%s", i || kernel->head.is_batched ? "," : "", starts_line ? "\n    " : " ");
    if (starts_line) line_start = text->length;
    write_parameter(text, &kernel->parameters.items[i]);
  }
}

/* A block of a batch finds its tensors in its row of the table. */
static void write_batch_row(df_source_writer *w) {
  const df_parameter *first = w->kernel->parameters.items, *end = first + w->kernel->parameters.count;
  int count = 0;
  for (const df_parameter *parameter = first; parameter < end; parameter++) count += is_tensor(parameter);
  df_line(w, "const u64 *addresses = batch.addresses + blockIdx.y * %d;", count);
  int column = 0;
  for (const df_parameter *parameter = first; parameter < end; parameter++) {
    if (!is_tensor(parameter)) continue;
    df_text_put(w->text, "  ");
    write_parameter(w->text, parameter);
    df_text_printf(w->text, " = (%s *)addresses[%d];\n", parameter->type, column++);
  }
}

static void write_signature(df_source_writer *w) {
  char name[DF_KERNEL_NAME_BYTES];
  df_name_kernel(name, w->kernel, w->number);
  /* With no count of blocks, ptxas aims at a step of occupancy. That is faster, but these would spill to get there. */
  bool is_tight = w->kernel->head.index_bits == 64 || w->tiling->block > DF_WIDE_BLOCK;
  df_text_printf(w->text, "extern \"C\" __global__ void __launch_bounds__(%d", w->tiling->block);
  if (is_tight || w->tiling->resident) df_text_printf(w->text, ", %d", is_tight ? 1 : w->tiling->resident);
  df_text_printf(w->text, ") %s(", name);
  df_write_parameters(w->text, w->kernel);
}

static void write_kernel(df_source_writer *w) {
  write_tiling(w);
  for (int pass = 0; pass < w->program->reducing_passes; pass++) write_states(w, pass);
  if (df_state_bytes(w->program, DF_CLOSING)) write_states(w, DF_CLOSING);
  if (w->kernel->head.is_batched) df_line(w, "struct Batch { u64 addresses[%d]; };\n", DF_BATCH_ADDRESSES);
  write_signature(w);
  df_in_scope outer = df_open(w, ") {");
  if (w->kernel->head.is_batched) write_batch_row(w);
  df_line(w, "typedef Kernel%dTiling Tiling;", w->number);
  df_line(w, "Loop loop;");
  for (int i = 0; i < w->kernel->parameters.count; i++) {
    const df_parameter *parameter = &w->kernel->parameters.items[i];
    if (parameter->role == DF_FOR_LOOP) df_line(w, "loop.%s = %s;", parameter->name, parameter->name);
  }
  df_line(w, "Shared shared;");
  if (!df_has_early_loads(w)) df_line(w, "await_earlier_kernels();");
  w->kernel->head.schedule->write(w);
  df_close(w, &outer, "\n");
}

void df_variant_batch(df_text *bytes, df_variant variant) {
  df_kernel kernel;
  df_kernel_load(variant.bytes, &kernel);
  kernel.head.is_batched = true;
  df_kernel_save(bytes, &kernel);
}

void df_variant_emit(df_text *text, df_variant variant) {
  if (df_is_chain_variant(variant)) {
    df_chain_emit(text, variant);
    return;
  }
  write_headers(text, variant);
  df_text_put(text, "// ---- The group: ");
  df_variant_describe(text, variant);
  df_text_put(text, "\n\n");
  df_kernel kernel;
  int number = 0;
  EACH_KERNEL(variant, kernel)
    write_kernel(&(df_source_writer){text, &kernel, &kernel.program, &kernel.head.tiling, .number = number++});
}
