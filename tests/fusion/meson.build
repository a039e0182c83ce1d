check_programs += {'fusion': files('chains.c', 'growth.c', 'hard_graphs.c', 'host.c', 'layout.c', 'plans.c', 'random_graphs.c', 'simulate.c',
                                   'verdicts.c', 'workloads.c')}
