library_sources += files('binder.c', 'cache.c', 'call.c', 'code.c', 'compiler.c', 'cpu.c', 'device.c', 'emit.c',
                         'executable.c', 'launch.c', 'libraries.c', 'load.c', 'products.c', 'replay.c', 'report.c',
                         'services.c', 'signature.c', 'storage.c', 'tasks.c', 'view.c')
library_sources += files('reference.c', 'reference_array.c')
