/* Leaving a node to the host, as an opaque op: its results' types, its attributes, and the reason. */
#include "formats/onnx/call.h"

#include <inttypes.h>
#include <math.h>

/* ---- Attributes, for the host that runs the op */

static void write_real(df_text *text, float real) {
  if (isfinite(real))
    df_text_real(text, real, true);
  else
    df_text_put(text, isnan(real) ? "\"nan\"" : (real < 0 ? "\"-inf\"" : "\"inf\""));
}

static void write_bytes(df_text *text, ProtobufCBinaryData bytes) {
  df_text string = {.env = text->env};
  df_text_append(&string, (const char *)bytes.data, bytes.len);
  df_text_quote(text, df_text_string(&string));
  df_text_free(&string);
}

static void write_attribute(df_text *text, const onnx_attribute *attribute) {
  switch (attribute->kind) {
  case ONNX_REAL: write_real(text, attribute->real); return;
  case ONNX_INTEGER: df_text_printf(text, "%" PRId64, attribute->integer); return;
  case ONNX_TEXT: write_bytes(text, attribute->text); return;
  case ONNX_REALS:
  case ONNX_INTEGERS:
  case ONNX_TEXTS: break;
  default: df_text_put(text, "null"); return;
  }
  size_t counts[] = {attribute->n_reals, attribute->n_integers, attribute->n_texts};
  df_text_put(text, "[");
  for (size_t i = 0; i < counts[attribute->kind - ONNX_REALS]; i++) {
    df_text_put(text, i ? ", " : "");
    if (attribute->kind == ONNX_REALS) write_real(text, attribute->reals[i]);
    if (attribute->kind == ONNX_INTEGERS) df_text_printf(text, "%" PRId64, attribute->integers[i]);
    if (attribute->kind == ONNX_TEXTS) write_bytes(text, attribute->texts[i]);
  }
  df_text_put(text, "]");
}

/* As a JSON object. */
static char *describe_attributes(const onnx_call *call) {
  df_text text = {.env = call->graph->env};
  for (size_t i = 0; i < call->node->n_attributes; i++) {
    const onnx_attribute *attribute = df_onnx_resolve(call, call->node->attributes[i]);
    if (!attribute) continue;
    df_text_put(&text, text.length ? ", " : "{");
    df_text_quote(&text, call->node->attributes[i]->name);
    df_text_put(&text, ": ");
    write_attribute(&text, attribute);
    if (attribute != call->node->attributes[i]) call->frame->importer->inlining_left -= (int64_t)text.length;
  }
  df_text_put(&text, text.length ? "}" : "{}");
  return df_text_take(&text);
}

/* ---- Why the op is opaque, for a person */

/* NULL for an op that always is. */
static char *describe_reason(const onnx_call *call, const df_type *first_result) {
  if (call->op && call->op->traits & ONNX_HOST) return NULL;
  df_text text = {.env = call->graph->env};
  int unknown = df_onnx_first_unknown(call);
  if (call->reason) {
    df_text_put(&text, call->reason);
  } else if (!call->op && !df_onnx_is_standard(call->node->domain)) {
    df_text_put(&text, "it is from the domain ");
    df_text_quote(&text, call->node->domain);
  } else if (!call->op) {
    df_text_put(&text, "dimfuse does not know it");
  } else if (unknown >= 0) {
    df_text_put(&text, "its input ");
    df_text_quote(&text, call->node->inputs[unknown]);
    df_text_put(&text,
                call->operands[unknown]->rank == DF_UNKNOWN_RANK ? " has an unknown rank" : " has an unknown type");
  } else {
    df_text_put(&text,
                first_result->dtype == DF_NO_DTYPE ? ONNX_FOREIGN_TYPE : "the values of an input decide its shape");
  }
  return df_text_take(&text);
}

/* ---- The node */

df_type df_onnx_type_of(df_value x) {
  df_type type = {x->dtype, x->rank, {0}};
  for (int i = 0; i < x->rank; i++) type.shape[i] = x->shape[i];
  return type;
}

df_value df_onnx_opaque(onnx_call *call, int count, const df_type *types) {
  df_env *env = call->graph->env;
  df_type *all = df_failed(env) ? NULL : df_allocate(env, (size_t)call->result_count, sizeof *all);
  if (!all) return NULL;
  for (int i = 0; i < call->result_count; i++) {
    all[i] = i < count ? types[i] : (df_type){.rank = DF_UNKNOWN_RANK};
    df_onnx_use_annotation(call->frame, call->node->outputs[i], &all[i]);
    for (int axis = 0; axis < all[i].rank; axis++)
      if (!all[i].shape[axis]) all[i].shape[axis] = df_dim_fresh(call->scope, call->node->op);
  }
  for (int i = 0; i < call->operand_count; i++)
    if (!call->operands[i]) call->operands[i] = df_constant(call->graph, DF_F32, 1, (int64_t[]){0}, "");
  char *attributes = describe_attributes(call), *reason = describe_reason(call, count ? types : all);
  df_opaque_op op = {sizeof op, call->node->op, attributes, call->result_count, all, .reason = reason};
  df_opaque(call->graph, &op, call->operand_count + call->capture_count, call->operands, call->results);
  df_release(env, attributes);
  df_release(env, reason);
  df_release(env, all);
  return call->results[0];
}

df_value df_onnx_opaque_like(onnx_call *call, df_dtype dtype) {
  df_type type = df_onnx_type_of(call->operands[0]);
  type.dtype = dtype;
  return df_onnx_opaque(call, 1, &type);
}

df_dtype df_onnx_result_dtype(const onnx_call *call) {
  unsigned traits = call->op->traits;
  if (traits & ONNX_GIVES_OTHER) return DF_NO_DTYPE;
  if (traits & (ONNX_GIVES_BOOL | ONNX_GIVES_I64)) return traits & ONNX_GIVES_BOOL ? DF_BOOL : DF_I64;
  df_dtype dtype = df_value_dtype(call->operands[traits & ONNX_GIVES_LAST ? call->operand_count - 1 : 0]);
  for (int i = 1; traits & ONNX_GIVES_COMMON && dtype == DF_NO_DTYPE && i < call->operand_count; i++)
    dtype = df_value_dtype(call->operands[i]);
  return dtype;
}

df_value df_onnx_opaque_of_rank(onnx_call *call, int rank) {
  if (rank > DF_MAX_RANK)
    return df_graph_fail(call->graph, DF_ERROR_LIMIT, "the result has rank %d, past the limit of %d", rank,
                         DF_MAX_RANK);
  return df_onnx_opaque(call, 1, &(df_type){.dtype = df_onnx_result_dtype(call), .rank = rank});
}
