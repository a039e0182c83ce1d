folder = package_folder / 'torch/_decompositions'
foreach name : ['__init__.py', 'convolutions.py', 'lists.py', 'products.py', 'random.py', 'saving.py']
  python_package += custom_target(input: name, kwargs: copied + in_package + {'install_dir': folder})
endforeach
