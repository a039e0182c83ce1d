/* A kernel's parameters, with their arguments at this call, and the instructions that stand for them. */
#include "kernels/choose/kernel.h"

#include "base/checked.h"

#include <string.h>

static const char INDEX[] = "Index", SMALL[] = "u32", COUNT[] = "Count";

const char *df_element_type(df_dtype dtype) {
  if (dtype == DF_F32 || dtype == DF_F64) return dtype == DF_F32 ? "float" : "double";
  return dtype ? df_dtype_name(dtype) : INDEX;
}

int df_bind_parameter(df_binding *b, df_parameter parameter, df_argument argument) {
  (void)DF_PUSH(b->arena, &b->kernel.parameters, parameter);
  (void)DF_PUSH(b->arena, &b->arguments, argument);
  return b->kernel.parameters.count - 1;
}

/* For one that several instructions may ask for. */
static void add_parameter_once(df_binding *b, df_parameter parameter, df_argument argument) {
  for (int i = 0; i < b->kernel.parameters.count; i++) {
    df_parameter *known = &b->kernel.parameters.items[i];
    if (known->suffix != parameter.suffix || strcmp(known->name, parameter.name) != 0) continue;
    if (parameter.role == DF_FOR_WRITING) known->role = DF_FOR_WRITING;
    return;
  }
  df_bind_parameter(b, parameter, argument);
}

/* A Count is its value in the low half, and in the high one 2^31 over that, rounded up. */
static df_argument number_argument(const df_binding *b, const char *type, int64_t value) {
  if (type == COUNT)
    return (df_argument){DF_ARGUMENT_NUMBER, 8,
                         (int64_t)((uint64_t)df_ceil_div(INT64_C(1) << 31, value) << 32) | value};
  return (df_argument){DF_ARGUMENT_NUMBER, type == SMALL ? 4 : b->kernel.head.index_bits / 8, value};
}

static void bind_field(df_binding *b, const char *type, const char *name, int64_t value) {
  df_bind_parameter(b, (df_parameter){type, name, -1, DF_FOR_LOOP}, number_argument(b, type, value));
}

void df_bind_index(df_binding *b, const char *name, int64_t value) { bind_field(b, INDEX, name, value); }
void df_bind_small(df_binding *b, const char *name, int64_t value) { bind_field(b, SMALL, name, value); }
void df_bind_count(df_binding *b, const char *name, int64_t value) { bind_field(b, COUNT, name, value); }

void df_bind_tensor(df_binding *b, const df_call_numbers *call, const df_instruction *access, bool needs_length) {
  int number = (int)access->number.integer;
  const df_tensor_use *tensor = &call->family->tensors.items[number];
  df_parameter_role role = access->kind == DF_CODE_STORE ? DF_FOR_WRITING : DF_FOR_READING;
  add_parameter_once(b, (df_parameter){df_element_type(tensor->dtype), df_tensor_role(tensor), number, role},
                     tensor->buffer < 0 ? (df_argument){DF_ARGUMENT_SCRATCH, 8, b->saved_at[number]}
                                        : (df_argument){DF_ARGUMENT_TENSOR, 8, number});
  if (needs_length)
    add_parameter_once(b, (df_parameter){INDEX, "length", number, DF_FOR_INDEX},
                       number_argument(b, INDEX, df_length_of(call, number)));
}

void df_bind_what_it_names(df_binding *b, const df_instruction *it) {
  if (it->kind == DF_CODE_SCALAR)
    df_bind_parameter(b, (df_parameter){df_element_type(it->dtype), "scalar", (int)it->number.integer, DF_FOR_INDEX},
                      (df_argument){DF_ARGUMENT_SCALAR, (int)df_dtype_size(it->dtype), it->number.integer});
  if (it->kind == DF_CODE_REPORT)
    add_parameter_once(b, (df_parameter){SMALL, "fault", -1, DF_FOR_WRITING}, (df_argument){DF_ARGUMENT_FAULT, 8, 0});
}

/* ---- Sizes */

df_code df_bind_literal(df_binding *b, int64_t value) {
  return df_program_append(
      &b->kernel.program,
      (df_instruction){.kind = DF_CODE_SIZE, .number.integer = value, .entry = -1, .uniform = true});
}

static df_code typed_number(df_binding *b, const char *type, const char *name, int64_t value) {
  df_parameter parameter = {type, name, b->kernel.parameters.count, DF_FOR_INDEX};
  int entry = df_bind_parameter(b, parameter, number_argument(b, type, value));
  return df_program_append(&b->kernel.program, (df_instruction){.kind = DF_CODE_SIZE, .entry = entry, .uniform = true});
}

df_code df_bind_number(df_binding *b, const char *name, int64_t value) { return typed_number(b, INDEX, name, value); }

df_code df_bind_small_number(df_binding *b, const char *name, int64_t value) {
  return typed_number(b, SMALL, name, value);
}
df_code df_bind_count_number(df_binding *b, const char *name, int64_t value) {
  return typed_number(b, COUNT, name, value);
}

/* Two parameters. For d from 1 up: shift = ceil(log2 d), and multiplier = floor(2^bits * (2^shift - d) / d) + 1. */
df_code df_bind_divisor(df_binding *b, int64_t value) {
  __extension__ typedef unsigned __int128 u128;
  uint64_t d = (uint64_t)df_max64(value, 1);
  int shift = d == 1 ? 0 : 64 - __builtin_clzll(d - 1);
  uint64_t multiplier = (uint64_t)(((u128)((1ULL << shift) - d) << b->kernel.head.index_bits) / d + 1);
  df_code code = df_bind_number(b, "multiplier", (int64_t)multiplier);
  df_parameter second = {SMALL, "shift", b->kernel.parameters.count - 1, DF_FOR_INDEX};
  df_bind_parameter(b, second, number_argument(b, SMALL, shift));
  return code;
}

df_code df_bind_size(df_binding *b, const df_call_numbers *call, const df_program *program, df_code size) {
  int64_t value = df_size_of(call, program, size);
  return df_code_at(program, size)->entry < 0 ? df_bind_literal(b, value) : df_bind_number(b, "size", value);
}
