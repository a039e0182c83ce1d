library_sources += files(
  'cone.c',
  'effort.c',
  'grouping.c',
  'judge.c',
  'layout.c',
  'order.c',
  'plan.c',
  'policies.c',
  'relation.c',
  'rounding.c',
  'sizes.c',
  'strides.c',
)
