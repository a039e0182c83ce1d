check_programs += {'fusion': files('growth.c', 'hard_graphs.c', 'host.c', 'layout.c', 'plans.c', 'random_graphs.c', 'simulate.c',
                                   'verdicts.c', 'workloads.c')}
