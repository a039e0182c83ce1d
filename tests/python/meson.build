# One build serves any Python, since the extension uses the stable ABI.
python_env = emulator_env
python_env.prepend('PYTHONPATH', meson.project_build_root() / 'python')
python_env.set('EMULATED_HOST_MEMORY', '1')
python_env.set('OMP_NUM_THREADS', '1')

# Files share a process where they can, since PyTorch takes seconds to import.
parts = {'python': ['package', 'saved'], 'python_dims': ['dims'], 'python_exchange': ['exchange', 'stateful'],
         'torch_backend': ['backend', 'arrivals', 'attention', 'windows', 'random', 'memory', 'scatters',
                           'convolutions'], 'torch_opinfo': ['opinfo', 'updates'],
         'torch_training': ['training'], 'torch_programs': ['programs'], 'torch_gpu': ['gpu'], 'torch_large': ['large']}
foreach name, topics : python_package.length() > 0 ? parts : {}
  sources = []
  foreach topic : topics
    sources += files('test_@0@.py'.format(topic))
  endforeach
  test(name, pytest, args: sources, suite: 'python', env: python_env,
       depends: python_package + emulator_libraries, timeout: 900)
endforeach
