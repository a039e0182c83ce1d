library_sources += files('checks.c', 'clean.c', 'composite.c', 'constants.c', 'contents.c', 'elementwise.c', 'fold.c',
                         'graph.c', 'indexing.c', 'layout.c', 'node.c', 'ops.c', 'reduce.c')
