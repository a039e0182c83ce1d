check_programs += {'compare': files('compare.c')}
test('cli', pytest, args: meson.current_source_dir(), env: emulator_env, depends: [dimfuse_command, emulator_libraries],
     timeout: 600)
