#!/bin/sh
# Compiles declarations.cc against the CUDA Toolkit's headers, or skips where there are none.
set -eu
here=$(dirname "$0")
headers=${CUDA_HOME:-/usr/local/cuda}/include
if [ ! -f "$headers/cublas_v2.h" ]; then
  echo "skipped: no CUDA Toolkit in $headers"
  exit 77
fi
exec "${CXX:-c++}" -std=c++17 -fsyntax-only -I "$here/../../src" -isystem "$headers" "$here/declarations.cc"
