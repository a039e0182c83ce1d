check_programs += {'reference': files('../graph/helpers.c', 'arithmetic.c', 'evaluate.c')}
