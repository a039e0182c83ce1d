/* From a call's symbols and addresses to its variant, launches and arguments. */
#include "base/checked.h"
#include "kernels/choose/call.h"

#include <math.h>
#include <string.h>

enum { SCRATCH_ALIGNMENT = 256 };

typedef struct decision {
  df_call_sizes call;
  df_key key;
  df_extent extents[DF_MOST_PROGRAMS];
  int64_t saved_at[DF_MOST_TENSORS], partials_at[DF_MOST_PROGRAMS], scratch_bytes;
  int64_t most_pieces[DF_MOST_PROGRAMS];
} decision;

static df_status too_large(df_env *env) {
  return df_fail(env, DF_ERROR_LIMIT, "these sizes are too large for a kernel to index");
}

static int64_t take_scratch(decision *d, double bytes) {
  int64_t at = d->scratch_bytes;
  d->scratch_bytes = (int64_t)fmin(0x1p62, (double)at + ceil(bytes / SCRATCH_ALIGNMENT) * SCRATCH_ALIGNMENT);
  return at;
}

static void lay_out_scratch(decision *d) {
  const df_family *family = d->call.family;
  d->scratch_bytes = 0;
  for (int i = 0; i < family->tensors.count; i++)
    if (family->tensors.items[i].buffer < 0)
      d->saved_at[i] =
          take_scratch(d, (double)df_length_of(&d->call, i) * (double)df_dtype_size(family->tensors.items[i].dtype));
  for (int i = 0; i < family->program_count; i++) {
    bool has_partials = d->key.forms[i].split == DF_SPLIT_KERNELS;
    double bytes = 0;
    for (int stage = 0; has_partials && stage < family->programs[i].last_stage; stage++)
      bytes += df_state_bytes(&family->programs[i], stage);
    d->most_pieces[i] = has_partials ? d->extents[i].pieces : 1;
    /* A sweep's collector has partial results even where there is one piece, and other addresses may allow a sweep. */
    if (i && i == family->swept) bytes = df_state_bytes(&family->programs[i], 0);
    d->partials_at[i] = take_scratch(d, bytes * (double)d->most_pieces[i] * (double)d->extents[i].pitch);
  }
}

/* Chooses for aligned tensors, which sets the size of the scratch memory. Any other choice must then fit in it. The
 * slots are for df_release, even after a failure. */
static df_status choose_aligned(df_env *env, const df_family *family, const df_target *target, const int64_t *symbols,
                                decision *d) {
  memset(d, 0, sizeof *d); /* keys are compared as bytes, padding too */
  d->call.family = family;
  d->call.target = target;
  d->call.slots = df_allocate(env, (size_t)family->formulas.steps.count, sizeof *d->call.slots);
  if (!d->call.slots) return env->status;
  if (!df_formulas_evaluate(&family->formulas, symbols, d->call.slots)) return too_large(env);
  for (int i = 0; i < family->program_count; i++) {
    const df_program *program = &family->programs[i];
    if (df_max64(df_size_of(&d->call, program, program->rows), df_size_of(&d->call, program, program->columns)) >> 48 >
        0)
      return too_large(env);
    d->most_pieces[i] = INT32_MAX;
  }
  df_choose_schedules(&d->call, d->most_pieces, &d->key, d->extents);
  lay_out_scratch(d);
  return DF_OK;
}

df_status df_family_scratch(df_env *env, const df_family *family, const df_target *target, const int64_t *symbols,
                            size_t *bytes) {
  decision d;
  df_status status = choose_aligned(env, family, target, symbols, &d);
  *bytes = status ? 0 : (size_t)d.scratch_bytes;
  df_release(env, d.call.slots);
  return status;
}

/* For a divisor d from 1 up: shift = ceil(log2 d), and multiplier = floor(2^bits * (2^shift - d) / d) + 1. */
static int divisor_shift(int64_t divisor) { return divisor <= 1 ? 0 : 64 - __builtin_clzll((uint64_t)divisor - 1); }

static int64_t divisor_multiplier(int64_t divisor, int bits) {
  __extension__ typedef unsigned __int128 u128;
  uint64_t d = (uint64_t)df_max64(divisor, 1);
  return (int64_t)(uint64_t)(((u128)((1ULL << divisor_shift(divisor)) - d) << bits) / d + 1);
}

static df_argument argument_for(const decision *d, const df_parameter *parameter) {
  int index_bytes = d->key.index_bits / 8, n = parameter->number;
  switch (parameter->kind) {
  case DF_PARAMETER_TENSOR: {
    int buffer = d->call.family->tensors.items[n].buffer;
    return buffer < 0 ? (df_argument){DF_ARGUMENT_SCRATCH, 8, d->saved_at[n]}
                      : (df_argument){DF_ARGUMENT_BUFFER, 8, buffer};
  }
  case DF_PARAMETER_LENGTH: return (df_argument){DF_ARGUMENT_NUMBER, index_bytes, df_length_of(&d->call, n)};
  case DF_PARAMETER_SIZE: return (df_argument){DF_ARGUMENT_NUMBER, index_bytes, d->call.slots[n]};
  case DF_PARAMETER_MULTIPLIER:
    return (df_argument){DF_ARGUMENT_NUMBER, index_bytes, divisor_multiplier(d->call.slots[n], d->key.index_bits)};
  case DF_PARAMETER_SHIFT: return (df_argument){DF_ARGUMENT_NUMBER, 4, divisor_shift(d->call.slots[n])};
  case DF_PARAMETER_SCALAR: return (df_argument){DF_ARGUMENT_SCALAR, (int)df_dtype_size(parameter->dtype), n};
  case DF_PARAMETER_FAULT: return (df_argument){DF_ARGUMENT_FAULT, 8, 0};
  case DF_PARAMETER_CHUNK: return (df_argument){DF_ARGUMENT_NUMBER, index_bytes, d->extents[n].chunk};
  case DF_PARAMETER_PIECES: return (df_argument){DF_ARGUMENT_NUMBER, 4, d->extents[n].pieces};
  case DF_PARAMETER_HEAD_PER_ROW: return (df_argument){DF_ARGUMENT_NUMBER, 4, d->extents[n].head_per_row};
  case DF_PARAMETER_HEAD: return (df_argument){DF_ARGUMENT_NUMBER, 4, d->extents[n].head};
  case DF_PARAMETER_STAGED: return (df_argument){DF_ARGUMENT_NUMBER, 4, d->extents[n].staged};
  case DF_PARAMETER_PARTIALS: return (df_argument){DF_ARGUMENT_SCRATCH, 8, d->partials_at[n]};
  default: return (df_argument){DF_ARGUMENT_NUMBER, index_bytes, d->extents[n].pitch};
  }
}

static df_status add_launches(df_env *env, const decision *d, int index, df_choice *choice) {
  const df_program *program = &d->call.family->programs[index];
  const df_form *form = &d->key.forms[index];
  const df_extent *extent = &d->extents[index];
  int count = df_kernel_count(program, form);
  for (int kernel = 0; kernel < count; kernel++) {
    int64_t blocks = df_ceil_div(extent->items, form->collecting_across ? form->collecting_across : 1);
    bool fits = df_only_collects(program, form, kernel) || df_checked_mul(extent->teams, extent->pieces, &blocks);
    if (!fits || blocks > d->call.target->grid_blocks) return too_large(env);
    df_launch *launch = &choice->launches[choice->launch_count++];
    *launch = (df_launch){.blocks = (uint32_t)blocks,
                          .threads = form->block,
                          .cluster_blocks = form->split == DF_SPLIT_CLUSTER ? (uint32_t)extent->pieces : 1,
                          .shared_bytes = (uint32_t)extent->shared_bytes};
    df_kernel_name(launch->kernel, &d->key, index, kernel);
  }
  return DF_OK;
}

static void choose_for_addresses(decision *d, const uintptr_t *addresses) {
  const df_family *family = d->call.family;
  bool aligned = true;
  for (int i = 0; i < family->tensors.count; i++) {
    int buffer = family->tensors.items[i].buffer;
    d->call.misalignments[i] = buffer < 0 ? 0 : addresses[buffer] % 16;
    aligned &= !d->call.misalignments[i];
  }
  if (!aligned) df_choose_schedules(&d->call, d->most_pieces, &d->key, d->extents);

  double reach = 0; /* a little room is left for the threads past the end of a loop */
  for (int i = 0; i < family->program_count; i++)
    if (d->key.forms[i].schedule) reach = fmax(reach, df_index_reach(&d->call, &family->programs[i], &d->extents[i]));
  d->key.index_bits = reach <= d->call.target->grid_blocks * (63 / 64.0) ? 32 : 64;
}

static df_status write_choice(df_env *env, const decision *d, df_choice *choice) {
  const df_family *family = d->call.family;
  df_status status = DF_OK;
  memset(&choice->variant, 0, sizeof choice->variant);
  memcpy(&choice->variant, &d->key, sizeof d->key);
  choice->launch_count = choice->argument_count = 0;
  for (int i = 0; i < family->program_count && !status; i++) status = add_launches(env, d, i, choice);
  for (int i = 0; i < family->parameters.count; i++)
    if (df_variant_takes(family, &d->key, &family->parameters.items[i]))
      choice->arguments[choice->argument_count++] = argument_for(d, &family->parameters.items[i]);
  return status;
}

df_status df_family_choose(df_env *env, const df_family *family, const df_target *target, const int64_t *symbols,
                           const uintptr_t *addresses, df_choice *choice) {
  decision d;
  df_status status = choose_aligned(env, family, target, symbols, &d);
  if (!status) {
    choose_for_addresses(&d, addresses);
    status = write_choice(env, &d, choice);
  }
  df_release(env, d.call.slots);
  return status;
}
