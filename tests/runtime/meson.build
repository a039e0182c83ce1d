runtime_tests = executable('test_runtime', 'batch.c', 'binding.c', 'failures.c', 'few_rows.c', 'hosts.c', 'manifest.c',
                           'outcomes.c', 'overlap.c', 'regions.c', 'replanning.c', 'reuse.c', 'rig.c', 'running.c',
                           'saved.c', 'segments.c', 'streams.c', 'threads.c',
                           dependencies: [test_support, dependency('jansson')])
test('runtime', runtime_tests, env: emulator_env, depends: emulator_libraries, protocol: 'tap', timeout: 600)

# The third example's host uses CUDA itself. Like most, it leaves its GPU memory to the end of the process.
foreach name : ['shapes', 'planning', 'code', 'execution', 'compiler']
  example = executable('example_' + name, '../../examples' / name + '.c', dependencies: dimfuse_dep,
                       link_with: name == 'code' ? emulator_libraries : [])
  test('example_' + name, example, env: emulator_env, depends: emulator_libraries)
endforeach
