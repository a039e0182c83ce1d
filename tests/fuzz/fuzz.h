/* The fuzz targets. Each takes any bytes, and aborts only on finding a fault. */
#pragma once

#include <stddef.h>
#include <stdint.h>

void fuzz_dims(const uint8_t *bytes, size_t length);
void fuzz_df(const uint8_t *bytes, size_t length);
void fuzz_onnx(const uint8_t *bytes, size_t length);
void fuzz_dfx(const uint8_t *bytes, size_t length);
void fuzz_tensors(const uint8_t *bytes, size_t length);
