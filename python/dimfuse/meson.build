package_folder = python.get_install_dir(pure: false) / 'dimfuse'
in_package = {'install': wheel, 'install_dir': package_folder, 'install_tag': 'python-runtime'}
copied = {'output': '@PLAINNAME@', 'command': ['cp', '@INPUT@', '@OUTPUT@'], 'build_by_default': true}

foreach name : ['__init__.py', '__main__.py', '_arrays.py', '_declarations.pyi', '_dims.py', '_errors.py',
                '_executable.py', '_graph.py', '_host_op.py', '_library.py', '_native.pyi', '_opaque.py', '_plan.py',
                '_portable.py', '_sizes.py', '_stateful.py', '_sympy.py', '_value.py', 'onnxruntime.py', 'py.typed']
  python_package += custom_target(input: name, kwargs: copied + in_package)
endforeach
subdir('torch')

headers = []
foreach name : ['context', 'dim', 'shape', 'graph', 'fusion', 'formats', 'runtime', 'code', 'saved']
  headers += meson.project_source_root() / 'include' / 'dimfuse' / name + '.h'
endforeach
python_package += custom_target(input: headers, output: '_declarations.py', build_by_default: true,
                                command: [python, declare, '@OUTPUT@', '@INPUT@'], kwargs: in_package)

# An RPATH, unlike a RUNPATH, also finds the bundled libraries' own dependencies.
bundled = ['-Wl,--disable-new-dtags,-rpath,$ORIGIN/lib']
programs = [
  shared_module('_native', native_sources, name_prefix: '', name_suffix: 'abi3.so', link_whole: static_dimfuse,
                dependencies: [python_headers, dimfuse_dep], link_args: [bundled, '-Wl,-Bsymbolic'],
                gnu_symbol_visibility: 'hidden', kwargs: in_package),
  executable('dimfuse', objects: dimfuse_command.extract_all_objects(recursive: false),
             dependencies: [dimfuse_dep, cli_dependencies], link_args: bundled, kwargs: in_package),
  shared_module('dimfuse_onnxruntime', objects: plugin.extract_all_objects(recursive: false), dependencies: dimfuse_dep,
                link_args: [bundled, plugin_link_args], kwargs: in_package),
]
python_package += programs
if wheel
  custom_target(input: programs, output: 'lib', command: [python, bundle, '@OUTPUT@', '@INPUT@'], kwargs: in_package)
endif
