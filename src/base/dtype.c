#include "base/dtype.h"

#include "base/env.h"

#include <fp16.h>
#include <math.h>
#include <string.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "elements are narrowed by taking their first bytes");

static const struct {
  const char *name;
  size_t size;
} dtypes[] = {
    [DF_NO_DTYPE] = {"unknown", 0}, [DF_BOOL] = {"bool", 1}, [DF_I8] = {"i8", 1},   [DF_I16] = {"i16", 2},
    [DF_I32] = {"i32", 4},          [DF_I64] = {"i64", 8},   [DF_U8] = {"u8", 1},   [DF_U16] = {"u16", 2},
    [DF_U32] = {"u32", 4},          [DF_U64] = {"u64", 8},   [DF_F16] = {"f16", 2}, [DF_BF16] = {"bf16", 2},
    [DF_F32] = {"f32", 4},          [DF_F64] = {"f64", 8},
};

static df_dtype known(df_dtype dtype) { return (unsigned)dtype < (unsigned)DF_COUNT(dtypes) ? dtype : DF_NO_DTYPE; }

const char *df_dtype_name(df_dtype dtype) { return dtypes[known(dtype)].name; }

size_t df_dtype_size(df_dtype dtype) { return dtypes[known(dtype)].size; }

df_dtype df_dtype_named(const char *name) {
  for (int i = 0; name && i < DF_COUNT(dtypes); i++)
    if (strcmp(name, dtypes[i].name) == 0) return (df_dtype)i;
  return DF_NO_DTYPE;
}

df_number df_number_load(df_dtype dtype, const void *element) {
  df_number number = {.integer = 0};
  size_t size = df_dtype_size(dtype);
  memcpy(&number, element, size);
  uint64_t bits = (uint64_t)number.integer;
  if (dtype == DF_BOOL) number.integer = bits != 0;
  if (dtype == DF_F16) number.real = fp16_ieee_to_fp32_value((uint16_t)bits);
  if (dtype == DF_BF16) number.real = fp32_from_bits((uint32_t)bits << 16);
  if (dtype == DF_F32) number.real = fp32_from_bits((uint32_t)bits);
  if (df_dtype_is_signed(dtype)) number.integer = (int64_t)(bits << (64 - 8 * size)) >> (64 - 8 * size);
  return number;
}

static uint32_t bf16_bits(float real) {
  uint32_t bits = fp32_to_bits(real);
  return isnan(real) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

void df_number_store(df_dtype dtype, void *element, df_number number) {
  if (dtype == DF_BOOL) number.integer = number.integer != 0;
  if (dtype == DF_F16) number.integer = fp16_ieee_from_fp32_value((float)number.real);
  if (dtype == DF_BF16) number.integer = bf16_bits((float)number.real);
  if (dtype == DF_F32) number.integer = fp32_to_bits((float)number.real);
  memcpy(element, &number, df_dtype_size(dtype));
}
