onnx_schema = custom_target('onnx_schema', input: 'schema.proto', output: ['schema.pb-c.c', 'schema.pb-c.h'],
                            command: [find_program('protoc-c'), '--proto_path=@CURRENT_SOURCE_DIR@', '--c_out=@OUTDIR@',
                                      '@INPUT@'])
library_dependencies += dependency('libprotobuf-c')
library_sources += [onnx_schema, files(
  'again.c',
  'annotate.c',
  'call.c',
  'external.c',
  'import.c',
  'model.c',
  'opaque.c',
  'ops_elementwise.c',
  'ops_host.c',
  'ops_indexing.c',
  'ops_layout.c',
  'ops_product.c',
  'ops_reduction.c',
  'structure.c',
  'tensors.c',
  'types.c',
  'wire.c',
)]
