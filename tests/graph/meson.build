check_programs += {'graph': files('assumptions.c', 'builders.c', 'cloning.c', 'folding.c', 'helpers.c',
                                  'rules.c', 'sizes.c', 'shapes.c', 'text.c')}
