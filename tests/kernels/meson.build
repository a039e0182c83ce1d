check_programs += {'kernels': files('accuracy.c', 'maps.c', 'sweeps.c', 'teams.c')}
