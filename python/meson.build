# The Python package. It is put together in the build folder, which can go on PYTHONPATH; only a wheel installs it.
wheel = get_option('wheel')
python_package = []
python = import('python').find_installation(required: wheel)
if meson.is_subproject() or not python.found()
  subdir_done()
endif
python_headers = python.dependency(required: wheel).partial_dependency(compile_args: true, includes: true)
if not cc.has_header('Python.h', dependencies: python_headers, required: wheel)
  subdir_done()
elif not cc.has_header('dlpack/dlpack.h', required: wheel)
  subdir_done()
endif

native_sources = files('native/bound.c', 'native/leases.c', 'native/module.c', 'native/supplied.c', 'native/tensors.c')
declare = files('declare.py')
bundle = files('bundle.py')
subdir('dimfuse')
alias_target('python', python_package)
