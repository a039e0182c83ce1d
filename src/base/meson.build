library_sources += files(
  'arena.c',
  'context.c',
  'dtype.c',
  'env.c',
  'table.c',
  'text.c',
)
