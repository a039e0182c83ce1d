# One Check program for each module. A folder adds its programs to `check_programs`, as name: sources.
check = dependency('check')
check_programs = {}
subdir('emulator')
foreach module : ['base', 'shape', 'graph', 'formats', 'fusion', 'kernels', 'runtime', 'cli']
  subdir(module)
endforeach

foreach name, sources : check_programs
  program = executable('test_' + name, sources, 'support/test.c', dependencies: [dimfuse_dep, check],
                       include_directories: [private_headers, include_directories('.')],
                       c_args: '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root()))
  test(name, program, timeout: 600)
endforeach
