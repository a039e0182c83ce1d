check_programs += {'shape': files('analysis.c', 'claims.c', 'dims.c', 'limits.c', 'properties.c', 'random.c',
                                  'scopes.c')}
