executable('call_overhead', 'call_overhead.c', dependencies: dimfuse_dep, include_directories: private_headers)
executable('new_size', 'new_size.c', dependencies: dimfuse_dep)
executable('prover', 'prover.c', dependencies: dimfuse_dep)
executable('candidates', 'candidates.c', dependencies: dimfuse_dep, include_directories: private_headers)
shared_module('fit', 'fit.c', '../src/kernels/choose/model.c', c_args: '-DDF_FITTED=double', dependencies: dimfuse_dep,
              include_directories: private_headers)
