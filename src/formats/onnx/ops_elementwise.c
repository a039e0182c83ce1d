/* Ops that work on each element alone: arithmetic, comparisons, casts and activations. */
#include "formats/onnx/notes.h"
#include "formats/onnx/parts.h"

#include <float.h>
#include <math.h>

/* `variant` is the primitive. */
static df_value primitive(onnx_call *call) { return df_apply(call->graph, call->op->variant, call->operands); }

static df_value fold(onnx_call *call) {
  df_value result = call->operands[0];
  for (int i = 1; i < call->operand_count; i++)
    result = df_binary(call->graph, call->op->variant, result, call->operands[i]);
  return result;
}

static df_value mean(onnx_call *call) {
  df_graph *g = call->graph;
  df_value sum = df_widen(g, fold(call));
  return df_convert(g, df_div(g, sum, df_real_like(g, sum, call->operand_count)), call->operands[0]->dtype);
}

static df_value modulo(onnx_call *call) {
  return df_apply(call->graph, df_onnx_integer(call, "fmod", 0) ? DF_OP_FMOD : DF_OP_MOD, call->operands);
}

static df_value shift(onnx_call *call) {
  if (!df_onnx_attribute(call, "direction", ONNX_TEXT)) return ONNX_REFUSE(call, "BitShift needs a 'direction'");
  return df_apply(call->graph, df_onnx_choice(call, "direction", "LEFT RIGHT") ? DF_OP_SHR : DF_OP_SHL, call->operands);
}

/* Its type says so, or it is one known number. */
static bool is_exact_in_f32(df_value x) {
  df_number given;
  if (x->dtype == DF_F32 || df_dtype_size(x->dtype) <= 2) return true;
  if (!df_uniform_number(x, &given)) return false;
  return df_op_apply(DF_OP_CAST, x->dtype, DF_F32, &given).real ==
         df_op_apply(DF_OP_CAST, x->dtype, DF_F64, &given).real;
}

/* A type that holds both a base and an exponent of another type. */
static df_dtype power_type(df_dtype base, df_value exponent) {
  if (base == exponent->dtype) return base;
  if (!df_dtype_is_real(base)) return df_dtype_is_real(exponent->dtype) ? DF_F64 : DF_I64;
  return base != DF_F64 && is_exact_in_f32(exponent) ? DF_F32 : DF_F64;
}

static df_value power(onnx_call *call) {
  df_graph *g = call->graph;
  df_value base = call->operands[0], exponent = call->operands[1];
  df_dtype working = power_type(base->dtype, exponent);
  df_value result = df_binary(g, DF_OP_POW, df_convert(g, base, working), df_convert(g, exponent, working));
  return df_convert(g, result, base->dtype);
}

static double largest_finite(df_dtype dtype) {
  return dtype == DF_F16 ? 65504 : dtype == DF_BF16 ? 0x1.fep127 : dtype == DF_F32 ? FLT_MAX : DBL_MAX;
}

/* A bound that is left out is the type's largest finite number. Before opset 11 the bounds are attributes. */
static df_value clip(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  df_dtype dtype = x->dtype;
  for (int i = 1; i <= 2; i++) {
    df_value bound = df_onnx_optional(call, i);
    if (!bound && df_dtype_is_real(dtype))
      bound = df_real(g, dtype, df_onnx_real(call, i == 1 ? "min" : "max", largest_finite(dtype) * (i == 1 ? -1 : 1)));
    if (bound) x = df_binary(g, i == 1 ? DF_OP_MAX : DF_OP_MIN, x, df_reshape(g, bound, 0, NULL));
  }
  return x;
}

static df_value is_infinite(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  bool negative = df_onnx_integer(call, "detect_negative", 1), positive = df_onnx_integer(call, "detect_positive", 1);
  if (negative && positive) return df_unary(g, DF_OP_ISINF, x);
  if (!negative && !positive) return df_broadcast(g, df_integer(g, DF_BOOL, 0), x->rank, x->shape);
  return df_binary(g, DF_OP_EQ, x, df_real_like(g, x, positive ? INFINITY : -INFINITY));
}

/* ---- Casts and copies */

static df_value cast_to(onnx_call *call, df_dtype dtype) {
  df_value x = df_onnx_readable(call->frame->importer, call->operands[0]);
  return dtype != DF_NO_DTYPE && df_onnx_is_known(x) ? df_cast(call->graph, x, dtype)
                                                     : df_onnx_opaque_like(call, dtype);
}

static df_value cast(onnx_call *call) {
  int64_t element_type = df_onnx_integer(call, "to", 0);
  if (!element_type) return ONNX_REFUSE(call, "Cast needs the attribute 'to'");
  const onnx_narrow_type *type = df_onnx_narrow_type(element_type);
  df_value x = df_onnx_readable(call->frame->importer, call->operands[0]);
  df_value result = cast_to(call, df_onnx_dtype(element_type));
  if (!type) return result;
  onnx_note note = {.kind = ONNX_NARROW, .element_type = (int)element_type};
  if (type->bits == 8 && df_onnx_is_known(x) && df_onnx_integer(call, "saturate", 1) && call->opset >= 24)
    note.wide = df_onnx_saturate_narrow(call->graph, x, type);
  df_number number;
  if (df_uniform_number(x, &number) && !number.integer) /* a zero point */
    note.wide = df_cast(call->graph, x, type->wide);
  return df_onnx_add_note(call->frame->importer, result, note);
}

static df_value cast_like(onnx_call *call) { return cast_to(call, call->operands[1]->dtype); }

static df_value identity(onnx_call *call) { return call->operands[0]; }

static df_value dropout(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], ratio = df_onnx_optional(call, 1);
  onnx_list training = df_onnx_list(call, 2, NULL);
  int64_t trains = training.given;
  double share;
  if (training.count == 1) df_onnx_list_number(call, training, 0, &trains);
  if (trains && !(ratio && df_onnx_known_real(call, ratio, 0, &share) && share == 0)) {
    df_type types[] = {df_onnx_type_of(x), df_onnx_type_of(x)};
    types[1].dtype = DF_BOOL;
    call->reason = "it may be training";
    return df_onnx_opaque(call, 2, types);
  }
  if (df_onnx_wants(call, 1))
    call->results[1] = df_broadcast(g, df_integer(g, call->opset < 10 ? x->dtype : DF_BOOL, 1), x->rank, x->shape);
  return x;
}

/* ---- Activations */

static df_value relu(onnx_call *call) {
  return df_binary(call->graph, DF_OP_MAX, call->operands[0], df_real_like(call->graph, call->operands[0], 0));
}

static df_value below_zero(df_graph *g, df_value x, df_value instead) {
  return df_where(g, df_binary(g, DF_OP_LT, x, df_real_like(g, x, 0)), instead, x);
}

static df_value parametric_relu(onnx_call *call) {
  df_graph *g = call->graph;
  df_value x = call->operands[0];
  return below_zero(g, x, df_mul(g, x, df_broadcast(g, call->operands[1], x->rank, x->shape)));
}

static df_value shrink(onnx_call *call) {
  df_graph *g = call->graph;
  df_dtype dtype = call->operands[0]->dtype;
  df_value x = df_dtype_is_real(dtype) ? df_widen(g, call->operands[0]) : df_cast(g, call->operands[0], DF_F64);
  double limit = df_onnx_real(call, "lambd", 0.5), bias = df_onnx_real(call, "bias", 0);
  df_value above =
      df_where(g, df_onnx_with(g, DF_OP_GT, x, limit), df_onnx_with(g, DF_OP_SUB, x, bias), df_real_like(g, x, 0));
  return df_convert(g, df_where(g, df_onnx_with(g, DF_OP_LT, x, -limit), df_onnx_with(g, DF_OP_ADD, x, bias), above),
                    dtype);
}

static df_value times(df_graph *g, df_value x, double factor) { return df_mul(g, x, df_real_like(g, x, factor)); }
static df_value plus(df_graph *g, df_value x, double term) { return df_add(g, x, df_real_like(g, x, term)); }

static df_value exponential_unit(df_graph *g, df_value x, double alpha) {
  return below_zero(g, x, times(g, df_unary(g, DF_OP_EXPM1, x), alpha));
}

static df_value hard_sigmoid(df_graph *g, df_value x, double alpha, double beta) {
  df_value capped = df_binary(g, DF_OP_MIN, plus(g, times(g, x, alpha), beta), df_real_like(g, x, 1));
  return df_binary(g, DF_OP_MAX, capped, df_real_like(g, x, 0));
}

/* log(1 + exp(x)), in a form that does not overflow. */
static df_value softplus(df_graph *g, df_value x) {
  df_value tail = df_unary(g, DF_OP_LOG1P, df_unary(g, DF_OP_EXP, df_unary(g, DF_OP_NEG, df_unary(g, DF_OP_ABS, x))));
  return df_add(g, df_binary(g, DF_OP_MAX, x, df_real_like(g, x, 0)), tail);
}

static df_value continuous_unit(df_graph *g, df_value x, double alpha) {
  return below_zero(g, x, times(g, df_unary(g, DF_OP_EXPM1, df_div(g, x, df_real_like(g, x, alpha))), alpha));
}

static df_value threshold(df_graph *g, df_value x, double alpha) {
  return df_where(g, df_binary(g, DF_OP_GT, x, df_real_like(g, x, alpha)), x, df_real_like(g, x, 0));
}

typedef enum formula {
  CELU,
  ELU,
  GELU,
  HARD_SIGMOID,
  HARD_SWISH,
  LEAKY_RELU,
  MISH,
  RECIPROCAL,
  SELU,
  SOFTPLUS,
  SOFTSIGN,
  SWISH,
  THRESHOLD
} formula;

static df_value apply_formula(const onnx_call *call, df_value x) {
  df_graph *g = call->graph;
  switch ((formula)call->op->variant) {
  case CELU: return continuous_unit(g, x, df_onnx_real(call, "alpha", 1));
  case ELU: return exponential_unit(g, x, df_onnx_real(call, "alpha", 1));
  case GELU: return df_gelu(g, x, df_onnx_choice(call, "approximate", "none tanh") == 1);
  case HARD_SIGMOID: return hard_sigmoid(g, x, df_onnx_real(call, "alpha", 0.2F), df_onnx_real(call, "beta", 0.5));
  case HARD_SWISH: return df_mul(g, x, hard_sigmoid(g, x, 1.0 / 6, 0.5));
  case LEAKY_RELU: return below_zero(g, x, times(g, x, df_onnx_real(call, "alpha", 0.01F)));
  case MISH: return df_mul(g, x, df_unary(g, DF_OP_TANH, softplus(g, x)));
  case RECIPROCAL: return df_div(g, df_real_like(g, x, 1), x);
  case SELU:
    return times(g, exponential_unit(g, x, df_onnx_real(call, "alpha", 1.67326319F)),
                 df_onnx_real(call, "gamma", 1.05070102F));
  case SOFTPLUS: return softplus(g, x);
  case SOFTSIGN: return df_div(g, x, plus(g, df_unary(g, DF_OP_ABS, x), 1));
  case SWISH: return df_mul(g, x, df_unary(g, DF_OP_SIGMOID, times(g, x, df_onnx_real(call, "alpha", 1))));
  case THRESHOLD: return threshold(g, x, df_onnx_real(call, "alpha", 1));
  }
  return NULL;
}

/* Works in at least f32, so that a formula's constants are not rounded to half precision. */
static df_value real_formula(onnx_call *call) {
  df_dtype dtype = call->operands[0]->dtype;
  if (!df_dtype_is_real(dtype))
    return df_graph_fail(call->graph, DF_ERROR_SHAPE, "%s takes reals, not %s", call->op->name, df_dtype_name(dtype));
  return df_convert(call->graph, apply_formula(call, df_widen(call->graph, call->operands[0])), dtype);
}

/* The formula of the first operand, times the second. */
static df_value gated_formula(onnx_call *call) { return df_mul(call->graph, real_formula(call), call->operands[1]); }

/* Before opset 13 it takes integers too. */
static df_value error_function(onnx_call *call) {
  df_value x = call->operands[0], real = df_dtype_is_real(x->dtype) ? x : df_cast(call->graph, x, DF_F64);
  return df_convert(call->graph, df_unary(call->graph, DF_OP_ERF, real), x->dtype);
}

const onnx_op df_onnx_elementwise_ops[] = {
    {"Abs", primitive, 1, 1, DF_OP_ABS, 0},
    {"Acos", primitive, 1, 1, DF_OP_ACOS, 0},
    {"Acosh", primitive, 1, 1, DF_OP_ACOSH, 0},
    {"Add", primitive, 2, 2, DF_OP_ADD, ONNX_GIVES_COMMON},
    {"And", primitive, 2, 2, DF_OP_AND, 0},
    {"Asin", primitive, 1, 1, DF_OP_ASIN, 0},
    {"Asinh", primitive, 1, 1, DF_OP_ASINH, 0},
    {"Atan", primitive, 1, 1, DF_OP_ATAN, 0},
    {"Atanh", primitive, 1, 1, DF_OP_ATANH, 0},
    {"BitShift", shift, 2, 2, 0, ONNX_GIVES_COMMON},
    {"BitwiseAnd", primitive, 2, 2, DF_OP_AND, ONNX_GIVES_COMMON},
    {"BitwiseNot", primitive, 1, 1, DF_OP_NOT, 0},
    {"BitwiseOr", primitive, 2, 2, DF_OP_OR, ONNX_GIVES_COMMON},
    {"BitwiseXor", primitive, 2, 2, DF_OP_XOR, ONNX_GIVES_COMMON},
    {"Cast", cast, 1, 1, 0, ONNX_TAKES_UNKNOWN},
    {"CastLike", cast_like, 2, 2, 0, ONNX_TAKES_UNKNOWN},
    {"Ceil", primitive, 1, 1, DF_OP_CEIL, 0},
    {"Celu", real_formula, 1, 1, CELU, 0},
    {"Clip", clip, 1, 3, 0, 0},
    {"Cos", primitive, 1, 1, DF_OP_COS, 0},
    {"Cosh", primitive, 1, 1, DF_OP_COSH, 0},
    {"Div", primitive, 2, 2, DF_OP_DIV, ONNX_GIVES_COMMON},
    {"Dropout", dropout, 1, 3, 0, 0},
    {"Elu", real_formula, 1, 1, ELU, 0},
    {"Equal", primitive, 2, 2, DF_OP_EQ, ONNX_GIVES_BOOL},
    {"Erf", error_function, 1, 1, 0, 0},
    {"Exp", primitive, 1, 1, DF_OP_EXP, 0},
    {"Expm1", primitive, 1, 1, DF_OP_EXPM1, 0},
    {"Floor", primitive, 1, 1, DF_OP_FLOOR, 0},
    {"GeGLU", gated_formula, 2, 2, GELU, ONNX_GIVES_COMMON},
    {"Gelu", real_formula, 1, 1, GELU, 0},
    {"Greater", primitive, 2, 2, DF_OP_GT, ONNX_GIVES_BOOL},
    {"GreaterOrEqual", primitive, 2, 2, DF_OP_GE, ONNX_GIVES_BOOL},
    {"HardSigmoid", real_formula, 1, 1, HARD_SIGMOID, 0},
    {"HardSwish", real_formula, 1, 1, HARD_SWISH, 0},
    {"Identity", identity, 1, 1, 0, ONNX_TAKES_UNKNOWN},
    {"IsInf", is_infinite, 1, 1, 0, ONNX_GIVES_BOOL},
    {"IsNaN", primitive, 1, 1, DF_OP_ISNAN, ONNX_GIVES_BOOL},
    {"LeakyRelu", real_formula, 1, 1, LEAKY_RELU, 0},
    {"Less", primitive, 2, 2, DF_OP_LT, ONNX_GIVES_BOOL},
    {"LessOrEqual", primitive, 2, 2, DF_OP_LE, ONNX_GIVES_BOOL},
    {"Log", primitive, 1, 1, DF_OP_LOG, 0},
    {"Log1p", primitive, 1, 1, DF_OP_LOG1P, 0},
    {"Max", fold, 1, ONNX_MANY, DF_OP_MAX, ONNX_GIVES_COMMON},
    {"Mean", mean, 1, ONNX_MANY, DF_OP_ADD, ONNX_GIVES_COMMON},
    {"Min", fold, 1, ONNX_MANY, DF_OP_MIN, ONNX_GIVES_COMMON},
    {"Mish", real_formula, 1, 1, MISH, 0},
    {"Mod", modulo, 2, 2, 0, ONNX_GIVES_COMMON},
    {"Mul", primitive, 2, 2, DF_OP_MUL, ONNX_GIVES_COMMON},
    {"Neg", primitive, 1, 1, DF_OP_NEG, 0},
    {"Not", primitive, 1, 1, DF_OP_NOT, 0},
    {"Or", primitive, 2, 2, DF_OP_OR, 0},
    {"PRelu", parametric_relu, 2, 2, 0, ONNX_GIVES_COMMON},
    {"Pow", power, 2, 2, 0, 0},
    {"Reciprocal", real_formula, 1, 1, RECIPROCAL, 0},
    {"Relu", relu, 1, 1, 0, 0},
    {"Round", primitive, 1, 1, DF_OP_ROUND, 0},
    {"Selu", real_formula, 1, 1, SELU, 0},
    {"Shrink", shrink, 1, 1, 0, 0},
    {"Sigmoid", primitive, 1, 1, DF_OP_SIGMOID, 0},
    {"Sign", primitive, 1, 1, DF_OP_SIGN, 0},
    {"Sin", primitive, 1, 1, DF_OP_SIN, 0},
    {"Sinh", primitive, 1, 1, DF_OP_SINH, 0},
    {"Softplus", real_formula, 1, 1, SOFTPLUS, 0},
    {"Softsign", real_formula, 1, 1, SOFTSIGN, 0},
    {"Sqrt", primitive, 1, 1, DF_OP_SQRT, 0},
    {"Sub", primitive, 2, 2, DF_OP_SUB, ONNX_GIVES_COMMON},
    {"Sum", fold, 1, ONNX_MANY, DF_OP_ADD, ONNX_GIVES_COMMON},
    {"SwiGLU", gated_formula, 2, 2, SWISH, ONNX_GIVES_COMMON},
    {"Swish", real_formula, 1, 1, SWISH, 0},
    {"Tan", primitive, 1, 1, DF_OP_TAN, 0},
    {"Tanh", primitive, 1, 1, DF_OP_TANH, 0},
    {"ThresholdedRelu", real_formula, 1, 1, THRESHOLD, 0},
    {"Where", primitive, 3, 3, DF_OP_WHERE, ONNX_GIVES_LAST},
    {"Xor", primitive, 2, 2, DF_OP_XOR, 0},
    {0},
};
