fuzz_sources = files('library.c', 'tensors.c')
check_programs += {'fuzz': fuzz_sources + files('replay.c')}

# The fuzzers themselves, which ./fuzz builds.
foreach target : cc.get_id() == 'clang' ? ['dims', 'df', 'onnx', 'dfx', 'tensors'] : []
  executable('fuzz_' + target, 'entry.c', fuzz_sources, c_args: '-DFUZZ_TARGET=fuzz_' + target,
             objects: dimfuse_command.extract_objects(cli_shared_sources), include_directories: private_headers,
             dependencies: [dimfuse_dep, cli_dependencies], link_args: '-fsanitize=fuzzer', build_by_default: false)
endforeach
