check_programs += {'shape': files('properties.c', 'random.c')}
