library_sources += files('analysis.c', 'choice.c', 'claim.c', 'condition.c', 'dim.c', 'division.c', 'facts.c',
                         'formulas.c', 'omega.c', 'parse.c', 'polynomial.c', 'print.c', 'problem.c', 'products.c',
                         'prove.c', 'quick.c', 'rewrite.c', 'scope.c', 'search.c')
