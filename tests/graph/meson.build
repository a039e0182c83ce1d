check_programs += {'graph': files('builders.c', 'folding.c', 'helpers.c', 'reference.c', 'shapes.c', 'text.c')}
