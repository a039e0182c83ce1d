# One build serves any Python, since the extension uses the stable ABI.
python_env = emulator_env
python_env.prepend('PYTHONPATH', meson.project_build_root() / 'python')
python_env.set('EMULATED_HOST_MEMORY', '1')
python_env.set('OMP_NUM_THREADS', '1')

parts = {'python': 'package', 'python_dims': 'dims',
         'python_exchange': 'exchange',
         'torch_backend': 'backend', 'torch_opinfo': 'opinfo', 'torch_training': 'training',
         'torch_programs': 'programs', 'torch_arrivals': 'arrivals', 'torch_gpu': 'gpu', 'torch_large': 'large',
         'torch_windows': 'windows', 'torch_updates': 'updates', 'torch_random': 'random', 'torch_memory': 'memory'}
foreach name, part : python_package.length() > 0 ? parts : {}
  test(name, pytest, args: files('test_@0@.py'.format(part)), suite: 'python', env: python_env,
       depends: python_package + emulator_libraries, timeout: 900)
endforeach
