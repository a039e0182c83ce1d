folder = package_folder / 'torch/_run'
foreach name : ['__init__.py', 'arrivals.py', 'program.py', 'region.py', 'replay.py', 'reuse.py']
  python_package += custom_target(input: name, kwargs: copied + in_package + {'install_dir': folder})
endforeach
