device_headers = files(
  'cuda/device/map.cuh',
  'cuda/device/math.cuh',
  'cuda/device/pack.cuh',
  'cuda/device/ptx.cuh',
  'cuda/device/reduce.cuh',
  'cuda/device/scan.cuh',
  'cuda/device/sweep.cuh',
  'cuda/device/team.cuh',
  'cuda/device/tile.cuh',
)
library_sources += custom_target(input: device_headers, output: 'device.c',
                                 command: [find_program('python3'), files('cuda/embed.py'), '@OUTPUT@', '@INPUT@'])
library_sources += files(
  'choose/access.c',
  'choose/choose.c',
  'choose/schedule.c',
  'choose/variant.c',
  'cuda/emit.c',
  'cuda/skeletons.c',
  'cuda/statements.c',
  'family.c',
  'lower/index.c',
  'lower/lower.c',
  'lower/passes.c',
  'lower/program.c',
  'lower/rewrite.c',
  'lower/values.c',
)
