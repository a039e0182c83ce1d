/* The tensor maps that a kernel takes on sm_90, for a host that launches it; see code.h. */
#ifndef DIMFUSE_TENSOR_MAP_H
#define DIMFUSE_TENSOR_MAP_H

#include <stdint.h>

/* An operand of so many bytes is a CUtensorMap of its address. */
enum { DF_TENSOR_MAP_BYTES = 128 };

/* The arguments of cuTensorMapEncodeTiled, for 16-bit elements, the 128-byte swizzle and zeros out of bounds. This
 * struct never grows. */
typedef struct df_tensor_map {
  uint64_t sizes[3], strides[2];
  uint32_t box[3];
} df_tensor_map;

#endif
