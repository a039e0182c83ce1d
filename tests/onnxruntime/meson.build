test('onnxruntime_declarations', find_program('declarations.sh'), suite: 'python')

# Without EMULATED_HOST_MEMORY, so that a tensor which was left on the host is a fault.
plugin_env = emulator_env
plugin_env.prepend('PYTHONPATH', meson.project_build_root() / 'python')
if python_package.length() > 0
  test('onnxruntime', pytest, args: meson.current_source_dir(), suite: 'python', env: plugin_env,
       depends: python_package + emulator_libraries, timeout: 600)
endif
