# It links neither Check nor the emulator, so the same program runs on a real GPU.
random_graphs = executable('random_graphs', 'bounds.c', 'candidates.c', 'compare.c', 'generate.c', 'main.c', 'program.c',
                           'shrink.c', 'sizes.c', include_directories: support_headers, dependencies: dimfuse_dep)
test('random_shapes', random_graphs, args: ['--gpus', '0', '--count', '300', '--elements', '2048'], timeout: 600)
test('random_kernels', random_graphs, args: ['--gpus', '5', '--count', '12'], env: emulator_env,
     depends: emulator_libraries, timeout: 900)
