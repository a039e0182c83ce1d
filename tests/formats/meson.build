check_programs += {'loading': files('loading.c')}
test('onnx', pytest, args: meson.current_source_dir(), env: emulator_env, depends: dimfuse_command, timeout: 600)
