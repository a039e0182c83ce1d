library_sources += files('binder.c', 'cache.c', 'call.c', 'code.c', 'compiler.c', 'cpu.c', 'device.c', 'doctor.c',
                         'emit.c', 'executable.c', 'form.c', 'launch.c', 'libraries.c', 'load.c', 'overlap.c',
                         'products.c', 'reference.c', 'reference_array.c', 'replay.c', 'services.c', 'signature.c',
                         'storage.c', 'tasks.c')
