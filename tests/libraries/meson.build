check_programs += {'libraries': files('../runtime/rig.c', 'ops.c', 'products.c')}
