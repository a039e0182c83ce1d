/* A host's elementwise ops are compiled alone before any kernel holds them, so that an error names the op at fault. */
#include "runtime/executable.h"

#include "cuda/compiler.h"

static void compile_alone(df_env *env, df_device *device, const df_host_op *op) {
  df_text source = {.env = env};
  df_text_printf(&source, "extern \"C\" __global__ void df_host_op(%s *x) { *x = ", op->type);
  for (const char *at = op->cuda; *at; at++) {
    if (*at == '$')
      df_text_printf(&source, "x[%c]", *++at);
    else
      df_text_append(&source, at, 1);
  }
  df_text_put(&source, "; }\n");
  df_module *module =
      df_failed(env) ? NULL : df_module_find(env, device, &source, 1, &(df_launch){.kernel = "df_host_op"});
  if (module) df_build_finish(env, df_build_start(env, device, 1, &module, NULL), NULL, NULL);
  df_text_free(&source);
  df_fail_within(env, "op \"%.200s\": ", op->name);
}

df_status df_check_host_ops(df_env *env, df_device *device, const df_graph *graph) {
  for (int id = 0; device->cuda && id < graph->nodes.count && !df_failed(env); id++) {
    df_value node = graph->nodes.items[id];
    if (df_is_host_op(node)) compile_alone(env, device, node->as.host);
  }
  return env->status;
}
