library_kernels = files('device/convolve.cuh', 'device/depthwise.cuh', 'device/elements.cuh', 'device/finish.cuh',
                        'device/put.cuh', 'device/seed.cuh', 'device/sort.cuh')
library_sources += custom_target(input: library_kernels, output: 'library_kernels.c',
                                 command: [find_program('python3'), files('../kernels/cuda/embed.py'), '@OUTPUT@', '@INPUT@'])
library_sources += files(
  'convolution.c',
  'cudnn.c',
  'epilogue.c',
  'host.c',
  'product.c',
  'seed.c',
  'sort.c',
  'table.c',
)
