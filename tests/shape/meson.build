check_programs += {'shape': files('analysis.c', 'claims.c', 'dims.c', 'limits.c', 'properties.c', 'questions.c',
                                  'random.c', 'requirements.c', 'scopes.c')}
