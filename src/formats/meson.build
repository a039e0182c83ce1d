library_sources += files(
  'assumptions.c',
  'df/calls.c',
  'df/expression.c',
  'df/read.c',
  'df/scan.c',
  'df/write.c',
  'dfx/archive.c',
  'dfx/read.c',
  'dfx/write.c',
  'load.c',
  'pins.c',
)
subdir('onnx')
