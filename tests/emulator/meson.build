# Stand-ins for NVIDIA's libraries, never installed. No sanitizer is compiled in, as fibers would confuse it.
emulator_folder = meson.current_build_dir()
stand_in = {
  'include_directories': private_headers,
  'c_args': source_root_argument,
  'override_options': ['b_sanitize=none', 'b_coverage=false', 'optimization=2'],
}
emulated_cuda = shared_library('cuda', 'calls.c', 'compiler.c', 'counters.c', 'devices.c', 'fiber.c', 'grid.c', 'instructions.c',
                               'matrix.c', 'memory.c', 'modules.c', 'reals.c', 'streams.c', soversion: '1',
                               dependencies: [dependency('threads'), dependency('dl')], kwargs: stand_in)
emulator_libraries = [
  emulated_cuda,
  shared_library('nvrtc', 'nvrtc.c', soversion: '13', link_with: emulated_cuda, kwargs: stand_in),
  shared_library('cublas', 'cublas.c', soversion: '13', link_with: emulated_cuda,
                 dependencies: meson.get_compiler('c').find_library('m'), kwargs: stand_in),
]
# The real cuDNN has these parts beside it, which the library looks for.
emulated_cudnn = static_library('emulated_cudnn', 'cudnn.c', pic: true, kwargs: stand_in)
foreach name : ['cudnn', 'cudnn_graph', 'cudnn_heuristic', 'cudnn_engines_precompiled', 'cudnn_engines_runtime_compiled']
  emulator_libraries += shared_library(name, link_whole: emulated_cudnn, soversion: '9', link_with: emulated_cuda,
                                       kwargs: stand_in)
endforeach
alias_target('emulator', emulator_libraries)

check_programs += {'emulator': files('test.c')}
