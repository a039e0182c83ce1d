check_programs += {'reports': files('../fusion/plans.c', '../fusion/simulate.c', 'plans.c')}
