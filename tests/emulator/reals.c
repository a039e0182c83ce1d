/* The elements of the libraries' tensors. */
#include "internal.h"

#include <fp16.h>

int64_t emulator_real_bytes(int type) { return type == DF_CUDA_R_64F ? 8 : type == DF_CUDA_R_32F ? 4 : 2; }

double emulator_load_real(int type, const void *from) {
  switch (type) {
  case DF_CUDA_R_64F: return *(const double *)from;
  case DF_CUDA_R_32F: return *(const float *)from;
  case DF_CUDA_R_16F: return fp16_ieee_to_fp32_value(*(const uint16_t *)from);
  default: return fp32_from_bits((uint32_t) * (const uint16_t *)from << 16);
  }
}

void emulator_store_real(int type, void *to, double value) {
  uint32_t bits = fp32_to_bits((float)value);
  switch (type) {
  case DF_CUDA_R_64F: *(double *)to = value; break;
  case DF_CUDA_R_32F: *(float *)to = (float)value; break;
  case DF_CUDA_R_16F: *(uint16_t *)to = fp16_ieee_from_fp32_value((float)value); break;
  default: *(uint16_t *)to = value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16; break;
  }
}
