# The tests run graphs with the first of these too.
cli_shared_sources = files(
  'cli.c',
  'files.c',
  'graph.c',
  'options.c',
  'runner.c',
  'tensors/compare.c',
  'tensors/files.c',
  'tensors/numpy.c',
  'tensors/safetensors.c',
  'tensors/tensors.c',
)
cli_sources = cli_shared_sources + files(
  'commands/bench.c',
  'commands/compile.c',
  'commands/doctor.c',
  'commands/fuse.c',
  'commands/questions.c',
  'commands/run.c',
  'commands/shapes.c',
  'lines.c',
  'main.c',
  'start.c',
  'strides.c',
)
cli_dependencies = [dependency('libzip'), dependency('jansson'),
                    declare_dependency(include_directories: include_directories('..'))]
