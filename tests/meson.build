# One Check program for each module. A folder adds its programs to `check_programs`, as name: sources.
check = dependency('check')
check_programs = {}
source_root_argument = '-DSOURCE_ROOT="@0@"'.format(meson.project_source_root())

subdir('emulator')
subdir('support')

# Under this, whatever asks for CUDA gets the emulator.
emulator_env = environment({'DIMFUSE_CACHE': meson.current_build_dir() / 'cache',
                            'EMULATED_RECORD': meson.current_build_dir() / 'recorded',
                            'DIMFUSE_BUILD': meson.project_build_root(),
                            'CK_TAP_LOG_FILE_NAME': '-', 'CK_VERBOSITY': 'silent'})
emulator_env.prepend('LD_LIBRARY_PATH', emulator_folder)

pytest = find_program('support/pytest.sh')

foreach module : ['base', 'shape', 'graph', 'reference', 'formats', 'fusion', 'reports', 'kernels', 'cuda', 'libraries',
                  'runtime', 'random', 'fuzz', 'cli', 'python', 'onnxruntime', 'release']
  subdir(module)
endforeach

foreach name, sources : check_programs
  program = executable('test_' + name, sources, dependencies: test_support)
  test(name, program, env: emulator_env, depends: emulator_libraries, protocol: 'tap', timeout: 600)
endforeach

# Last and alone, since it takes the sources that all the others recorded.
test('nvrtc', find_program('emulator/real_nvrtc.py'), protocol: 'tap', is_parallel: false, priority: -100, timeout: 1200,
     suite: 'nvrtc', args: [meson.current_build_dir() / 'recorded', meson.project_source_root() / '.emulator-cache/nvrtc'])
