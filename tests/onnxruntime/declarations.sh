#!/bin/sh
# Compiles declarations.cc against ONNX Runtime's headers, which `.ci/run` installs. Skips where none are named.
set -eu
here=$(dirname "$0")
if [ -z "${ONNXRUNTIME_HOME:-}" ]; then
  echo "skipped: set ONNXRUNTIME_HOME to where ONNX Runtime 1.24 or later is installed, with its headers"
  exit 77
fi
headers=$(dirname "$(find "$ONNXRUNTIME_HOME/include" -name onnxruntime_c_api.h)")
exec "${CXX:-c++}" -std=c++17 -fsyntax-only -Wno-ignored-attributes \
  -I "$here/../../src" -isystem "$headers" "$here/declarations.cc"
