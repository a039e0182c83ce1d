/* Every table of ops, and finding an op in them. Each table ends with a row of zeros. */
#include "formats/onnx/call.h"

#include <stdio.h>
#include <string.h>

/* clang-format off */
#define TABLES(TABLE) \
  TABLE(branch) \
  TABLE(convolution) \
  TABLE(einsum) \
  TABLE(elementwise) \
  TABLE(fused_attention) \
  TABLE(fused) \
  TABLE(host) \
  TABLE(host_microsoft) \
  TABLE(indexing) \
  TABLE(integer) \
  TABLE(layout) \
  TABLE(loop) \
  TABLE(loss) \
  TABLE(pooling) \
  TABLE(product) \
  TABLE(quantize) \
  TABLE(random) \
  TABLE(reduction) \
  TABLE(resize) \
  TABLE(sampling) \
  TABLE(scatter) \
  TABLE(sequence) \
  TABLE(signal) \
  TABLE(state)
/* clang-format on */

#define DECLARATION(name) extern const onnx_op df_onnx_##name##_ops[];
#define ITEM(name) df_onnx_##name##_ops,
TABLES(DECLARATION)

enum { LONGEST_NAME = 80 }; /* in the tables, with its domain */

void df_onnx_declare_ops(onnx_importer *importer) {
  static const onnx_op *const tables[] = {TABLES(ITEM)};
  for (int i = 0; i < DF_COUNT(tables); i++)
    for (const onnx_op *op = tables[i]; op->name; op++)
      df_table_set(&importer->ops, &importer->arena, op->name, strlen(op->name), op);
}

const onnx_op *df_onnx_op_named(const onnx_importer *importer, const char *domain, const char *name) {
  char whole[LONGEST_NAME];
  if (df_onnx_is_standard(domain)) return strchr(name, '.') ? NULL : df_table_find(&importer->ops, name, strlen(name));
  int length = snprintf(whole, sizeof whole, "%s.%s", domain, name);
  return length < (int)sizeof whole ? df_table_find(&importer->ops, whole, (size_t)length) : NULL;
}
