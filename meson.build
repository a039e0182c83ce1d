project('dimfuse', 'c', version: '0.2.0', meson_version: '>= 0.63',
        default_options: ['c_std=c11', 'warning_level=2', 'werror=true', 'buildtype=debugoptimized'])

cc = meson.get_compiler('c')
add_project_arguments('-D_GNU_SOURCE', '-DDF_VERSION="@0@"'.format(meson.project_version()), '-ffp-contract=off',
                      '-Wshadow', '-Wvla', '-Wstrict-prototypes', '-Wmissing-prototypes', language: 'c')

public_headers = include_directories('include')
private_headers = include_directories('include', 'src')

# Each layer adds to these.
library_sources = []
library_dependencies = [cc.find_library('m'), dependency('threads'), dependency('dl')]
foreach layer : ['base', 'shape', 'graph', 'reference', 'fusion', 'kernels', 'cuda', 'libraries', 'runtime',
                 'formats', 'reports', 'saved']
  subdir('src' / layer)
endforeach

libraries = both_libraries('dimfuse', library_sources, include_directories: private_headers,
                           dependencies: library_dependencies, gnu_symbol_visibility: 'hidden',
                           version: meson.project_version(), soversion: '0', install: true)
static_dimfuse = libraries.get_static_lib()
install_subdir('include/dimfuse', install_dir: get_option('includedir'), install_tag: 'devel')
import('pkgconfig').generate(libraries, description: 'Symbolic shapes, operator fusion and CUDA kernels')

# What a project gets that has this one as a subproject. The command has the library inside too, so it can be moved.
dimfuse_dep = declare_dependency(link_with: static_dimfuse, include_directories: public_headers,
                                 dependencies: library_dependencies)
meson.override_dependency('dimfuse', dimfuse_dep)

if not meson.is_subproject()
  subdir('src/cli')
  dimfuse_command = executable('dimfuse', cli_sources, dependencies: [dimfuse_dep, cli_dependencies], install: true)
  subdir('src/onnxruntime')
  subdir('python')
  if get_option('tests')
    subdir('tests')
    subdir('bench')
  endif
endif
