library_sources += files(
  'cache.c',
  'compiler.c',
  'device.c',
  'doctor.c',
  'loading.c',
  'resources.c',
  'services.c',
)
