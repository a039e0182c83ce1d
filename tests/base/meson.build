check_programs += {'base': files('memory.c', 'text.c')}
