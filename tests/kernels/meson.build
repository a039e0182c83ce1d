check_programs += {'kernels': files('accuracy.c', 'chains.c', 'folds.c', 'layouts.c', 'maps.c', 'one_pass.c', 'products.c', 'ranking.c', 'scans.c',
                                    'rings.c', 'sweeps.c', 'teams.c', 'tiles.c')}

each_schedule = executable('each_schedule', 'each_schedule.c', '../support/wanted.c', include_directories: support_headers,
                           objects: dimfuse_command.extract_objects(cli_shared_sources),
                           dependencies: [dimfuse_dep, cli_dependencies])
test('each_schedule', each_schedule)
