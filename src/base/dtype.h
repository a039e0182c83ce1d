/* Element types, and single elements of them on the host. */
#pragma once

#include <dimfuse/context.h>

/* The bytes of a GPU's widest load. Addresses matter to the choice of kernels modulo this. */
enum { DF_VECTOR_SIZE = 16 };

static inline bool df_dtype_is_real(df_dtype dtype) { return dtype >= DF_F16 && dtype <= DF_F64; }
static inline bool df_dtype_is_half(df_dtype dtype) { return dtype == DF_F16 || dtype == DF_BF16; }
static inline bool df_dtype_is_integer(df_dtype dtype) { return dtype >= DF_I8 && dtype <= DF_U64; }
static inline bool df_dtype_is_signed(df_dtype dtype) { return dtype >= DF_I8 && dtype <= DF_I64; }

/* One element, widened: `real` for a floating type, else `integer`, sign- or zero-extended; a bool is 0 or 1. */
typedef union df_number {
  double real;
  int64_t integer;
} df_number;

/* `element` need not be aligned. Storing rounds a real to nearest even, and wraps an integer. */
df_number df_number_load(df_dtype dtype, const void *element);
void df_number_store(df_dtype dtype, void *element, df_number number);
