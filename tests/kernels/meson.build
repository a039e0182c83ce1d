check_programs += {'kernels': files('maps.c', 'sweeps.c', 'teams.c')}
