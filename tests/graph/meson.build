check_programs += {'graph': files('assumptions.c', 'builders.c', 'folding.c', 'helpers.c', 'shapes.c', 'text.c')}
