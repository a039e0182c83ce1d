check_programs += {'loading': files('loading.c')}
