folder = package_folder / 'torch'
foreach name : ['__init__.py', '_backend.py', '_report.py', '_shortcuts.py', '_sizes.py', '_tracing.py', '_versions.py']
  python_package += custom_target(input: name, kwargs: copied + in_package + {'install_dir': folder})
endforeach
subdir('_decompositions')
subdir('_lowerings')
subdir('_partition')
subdir('_run')
