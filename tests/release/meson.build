test('release', pytest, args: meson.current_source_dir(), env: emulator_env, suite: 'release', timeout: 600,
     depends: [dimfuse_command, libraries.get_shared_lib(), plugin, emulator_libraries, python_package])
