foreach name : ['__init__.py', '_attention.py', '_backend.py', '_elementwise.py', '_layout.py', '_partition.py',
                '_program.py', '_reductions.py', '_region.py', '_replay.py', '_report.py', '_simplify.py', '_site.py',
                '_sizes.py']
  python_package += custom_target(input: name, kwargs: copied + in_package + {'install_dir': package_folder / 'torch'})
endforeach
