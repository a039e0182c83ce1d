check_programs += {'graph': files('builders.c', 'folding.c', 'helpers.c', 'shapes.c', 'text.c')}
