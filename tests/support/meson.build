support_arguments = [source_root_argument, '-DBUILD_ROOT="@0@"'.format(meson.project_build_root())]
support_headers = [private_headers, include_directories('..')]
support = static_library('support', 'scarce.c', 'test.c', 'trial.c', 'wanted.c', c_args: support_arguments,
                         include_directories: support_headers, dependencies: check,
                         objects: dimfuse_command.extract_objects(cli_shared_sources))
test_support = declare_dependency(link_with: [support, emulator_libraries], compile_args: support_arguments,
                                  include_directories: support_headers, dependencies: [dimfuse_dep, cli_dependencies, check])
