# The tests run graphs with the first of these too.
cli_shared_sources = files('cli.c', 'compare.c', 'files.c', 'graph.c', 'numpy.c', 'options.c', 'runner.c',
                           'safetensors.c', 'tensor_files.c', 'tensors.c')
cli_sources = cli_shared_sources + files('bench.c', 'doctor.c', 'fuse.c', 'main.c', 'prove.c', 'run.c', 'shapes.c',
                                         'start.c')
cli_dependencies = [dependency('libzip'), dependency('jansson')]
