folder = package_folder / 'torch/_lowerings'
foreach name : ['__init__.py', 'casts.py', 'depthwise.py', 'elementwise.py', 'folds.py', 'interpolation.py',
                'layout.py', 'losses.py', 'max_pool.py', 'patches.py', 'products.py', 'random.py', 'reductions.py',
                'scatters.py', 'site.py', 'windows.py']
  python_package += custom_target(input: name, kwargs: copied + in_package + {'install_dir': folder})
endforeach
