# The plug-in for ONNX Runtime. It has the library inside, unexported, and is never unloaded: see memory.h.
plugin_sources = files('arguments.c', 'group.c', 'inputs.c', 'job.c', 'memory.c', 'model.c', 'partition.c',
                       'provider.c', 'source.c', 'transfer.c', 'wire.c')
plugin_link_args = ['-Wl,--exclude-libs,ALL,-z,nodelete']
plugin = shared_module('dimfuse_onnxruntime', plugin_sources, include_directories: include_directories('..'),
                       implicit_include_directories: false, dependencies: dimfuse_dep, link_args: plugin_link_args,
                       gnu_symbol_visibility: 'hidden', install: true)
