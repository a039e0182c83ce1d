cli_sources = files('cli.c', 'files.c', 'main.c', 'options.c')
# prove

# shapes

# fuse

cli_dependencies = [dependency('libzip'), dependency('jansson')]
