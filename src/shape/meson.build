library_sources += files('analysis.c', 'choice.c', 'condition.c', 'dim.c', 'division.c', 'facts.c', 'formulas.c',
                         'parse.c', 'polynomial.c', 'print.c', 'prove.c', 'quick.c', 'rewrite.c', 'scope.c')
