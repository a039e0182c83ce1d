library_sources += files(
  'array.c',
  'evaluate.c',
  'library.c',
  'product.c',
)
