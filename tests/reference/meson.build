check_programs += {'reference': files('../graph/helpers.c', 'evaluate.c')}
