device_headers = files('device/map.cuh', 'device/math.cuh', 'device/pack.cuh', 'device/ptx.cuh', 'device/reduce.cuh',
                       'device/scan.cuh', 'device/sweep.cuh', 'device/team.cuh', 'device/tile.cuh')
library_sources += custom_target(input: device_headers, output: 'device.c',
                                 command: [find_program('python3'), files('embed.py'), '@OUTPUT@', '@INPUT@'])
library_sources += files('access.c', 'choose.c', 'emit.c', 'family.c', 'index.c', 'lower.c', 'passes.c', 'program.c',
                         'rewrite.c', 'schedule.c', 'skeletons.c', 'statements.c', 'values.c', 'variant.c')
