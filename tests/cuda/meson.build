check_programs += {'cuda': files('../runtime/rig.c', 'cache.c', 'devices.c')}
test('cuda_declarations', find_program('declarations.sh'))
