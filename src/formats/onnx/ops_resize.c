/* Resize and Upsample, one axis at a time: each element of the result is gathered from around a real position.
 *
 * Positions are rounded at each step as ONNX Runtime rounds them, since their last bit picks a nearest neighbour.
 */
#include "formats/onnx/interpolation.h"

#include <math.h>

typedef enum mapping {
  HALF_PIXEL,
  HALF_PIXEL_SYMMETRIC,
  PYTORCH_HALF_PIXEL,
  ALIGN_CORNERS,
  ASYMMETRIC,
  TF_HALF_PIXEL,
  CROP
} mapping;

/* Before opset 11, the nearest neighbour is the one below when enlarging, and the one above when shrinking. */
typedef enum rounding { PREFER_FLOOR, PREFER_CEIL, FLOOR, CEIL, BY_DIRECTION } rounding;

typedef enum aspect { STRETCH, NOT_LARGER, NOT_SMALLER } aspect;

typedef struct resizing {
  onnx_interpolation mode;
  mapping mapping;
  rounding rounding;
  aspect aspect;
  bool antialias, exclude_outside;
  double cubic;
  df_dtype real; /* of positions and weights */
} resizing;

typedef struct resized_axis {
  int axis;
  df_dim from, to;
  double number;       /* the scale, where that is given and not the size; else 0 */
  df_value scale;      /* of rank 0 */
  df_value start, end; /* of a crop, as shares of the axis */
} resized_axis;

/* ---- Sizes */

/* floor(size * scale), with the product rounded to f32 as runtimes have it. A symbolic size needs a simple fraction
 * that the scale is not below by enough to change that; else NULL. */
static df_dim scale_size(const onnx_call *call, df_dim size, double scale) {
  enum { MOST_DENOMINATOR = 256 };
  int64_t number;
  if (!(scale > 0 && scale < INT32_MAX)) return NULL;
  if (df_dim_is_constant(size, &number) && number < INT32_MAX)
    return df_onnx_number(call, (int64_t)((float)number * (float)scale));
  for (int denominator = 1; denominator <= MOST_DENOMINATOR; denominator++) {
    double numerator = round(scale * denominator), fraction = numerator / denominator;
    if ((float)fraction != scale || scale < fraction * (1 - 0x1p-25)) continue;
    return df_dim_floordiv(call->scope, df_dim_mul(call->scope, size, df_onnx_number(call, (int64_t)numerator)),
                           df_onnx_number(call, denominator));
  }
  return NULL;
}

/* Each size at the one scale that makes them all fit within the targets, or all cover them, rounded to nearest. */
static void keep_aspect(const onnx_call *call, const onnx_axes *axes, const df_dim *targets, bool cover,
                        df_type *type) {
  df_scope *scope = call->scope;
  const df_dim *shape = call->operands[0]->shape;
  df_dim two = df_onnx_number(call, 2);
  for (int i = 0; i < axes->count; i++)
    df_graph_require(call->graph, shape[axes->items[i]], DF_GE, df_onnx_number(call, 1), "an empty axis has no aspect");
  for (int i = 0; i < axes->count; i++) {
    df_dim best = targets[i];
    for (int j = 0; j < axes->count; j++) {
      if (j == i) continue;
      df_dim other = shape[axes->items[j]];
      df_dim twice = df_dim_mul(scope, two, df_dim_mul(scope, shape[axes->items[i]], targets[j]));
      df_dim size = df_dim_floordiv(scope, df_dim_add(scope, twice, other), df_dim_mul(scope, two, other));
      best = (cover ? df_dim_max : df_dim_min)(scope, best, size);
    }
    type->shape[axes->items[i]] = best;
  }
}

/* Upsample's scales were first an attribute, then its operand 1, as Resize's were until it gained a crop. */
static int scales_operand(const onnx_call *call) { return call->op->variant || call->opset < 11 ? 1 : 2; }

static int64_t count_scales(const onnx_call *call) {
  const onnx_attribute *listed = df_onnx_attribute(call, "scales", ONNX_REALS);
  df_value scales = df_onnx_optional(call, scales_operand(call));
  return scales ? df_constant_count(scales) : (listed ? (int64_t)listed->n_reals : 0);
}

/* 0 where it depends on data. */
static double known_scale(const onnx_call *call, int index) {
  df_value scales = df_onnx_optional(call, scales_operand(call));
  double scale = 0;
  if (!scales)
    scale = df_onnx_attribute(call, "scales", ONNX_REALS)->reals[index];
  else if (!df_onnx_known_real(call, scales, index, &scale))
    return 0;
  if (!(scale > 0)) ONNX_REFUSE(call, "a scale is %g, and should be above 0", scale);
  return scale;
}

/* The result's type, with NULL for each size that is not known. */
static df_type resized_type(const onnx_call *call, const resizing *how, const onnx_axes *axes, onnx_list sizes) {
  df_type type = df_onnx_type_of(call->operands[0]);
  for (int i = 0; i < axes->count; i++) {
    df_dim *size = &type.shape[axes->items[i]];
    if (sizes.count)
      *size = sizes.items && how->aspect == STRETCH ? sizes.items[i] : NULL;
    else /* runtimes differ on what a crop does to a scale */
      *size = how->mapping == CROP ? NULL : scale_size(call, *size, known_scale(call, i));
  }
  if (sizes.count && sizes.known && how->aspect != STRETCH)
    keep_aspect(call, axes, sizes.items, how->aspect == NOT_SMALLER, &type);
  return type;
}

/* ---- Positions */

static df_value position_in_crop(df_graph *g, const resized_axis *along, df_value i, df_value last, df_value steps) {
  df_value moved = df_div(g, df_mul(g, df_mul(g, i, df_sub(g, along->end, along->start)), last), steps);
  df_value middle = df_mul(g, df_onnx_affine(g, df_add(g, along->start, along->end), 0.5, 0), last);
  df_value several = df_binary(g, DF_OP_GT, steps, df_real_like(g, i, 0));
  return df_where(g, several, df_add(g, df_mul(g, along->start, last), moved), middle);
}

/* Where each element of the resized axis lies on the original. */
static df_value positions(df_graph *g, const resizing *how, const resized_axis *along) {
  df_value i = df_cast(g, df_iota(g, along->to), how->real);
  df_value zero = df_real_like(g, i, 0), half = df_real_like(g, i, 0.5), one = df_real_like(g, i, 1);
  df_value from = df_onnx_dim_like(g, i, along->from), to = df_onnx_dim_like(g, i, along->to);
  df_value last = df_sub(g, from, one), steps = df_sub(g, to, one);
  df_value centre = df_div(g, df_add(g, i, half), along->scale);
  switch (how->mapping) {
  case HALF_PIXEL: return df_sub(g, centre, half);
  case HALF_PIXEL_SYMMETRIC: {
    df_value share_cut_off = df_sub(g, one, df_div(g, to, df_mul(g, along->scale, from)));
    df_value offset = df_convert(g, df_mul(g, df_mul(g, from, half), share_cut_off), DF_F64);
    centre = df_div(g, df_convert(g, df_add(g, i, half), DF_F64), df_convert(g, along->scale, DF_F64));
    return df_convert(g, df_onnx_affine(g, df_add(g, offset, centre), 1, -0.5), how->real);
  }
  case PYTORCH_HALF_PIXEL: return df_where(g, df_binary(g, DF_OP_GT, to, one), df_sub(g, centre, half), zero);
  case ALIGN_CORNERS: return df_div(g, df_mul(g, i, last), df_binary(g, DF_OP_MAX, steps, one));
  case ASYMMETRIC: return df_div(g, i, along->scale);
  case TF_HALF_PIXEL: return centre;
  default: return position_in_crop(g, along, i, last, steps);
  }
}

/* A table whose first axis is the resized one, shaped to broadcast against x. */
static df_value lined_up(df_graph *g, df_value table, df_value x, int axis) {
  return table && x ? df_unsqueeze(g, table, df_onnx_axes_from(table->rank, x->rank - axis).set) : NULL;
}

/* ---- Nearest neighbours */

/* The whole factor by which each element is simply repeated, or 0. */
static int64_t repeats_of(df_scope *scope, const resizing *how, const resized_axis *along) {
  enum { MOST_REPEATS = 64 };
  bool centred = how->mapping <= PYTORCH_HALF_PIXEL && how->rounding <= PREFER_CEIL;
  bool floored = (how->mapping == ASYMMETRIC || how->mapping == TF_HALF_PIXEL) &&
                 (how->rounding == FLOOR || how->rounding == BY_DIRECTION);
  if ((!centred && !floored) || how->aspect != STRETCH) return 0;
  for (int64_t factor = 2; factor <= MOST_REPEATS; factor++)
    if (df_dim_mul(scope, along->from, df_dim_constant(scope, factor)) == along->to)
      return along->number == 0 || along->number == (double)factor ? factor : 0;
  return 0;
}

static df_value repeat_each(df_graph *g, df_value x, const resized_axis *along, int64_t factor) {
  df_value spread = df_unsqueeze(g, x, DF_AXIS(along->axis + 1));
  if (!spread) return NULL;
  df_type repeated = df_onnx_type_of(spread), result = df_onnx_type_of(x);
  repeated.shape[along->axis + 1] = df_dim_constant(g->scope, factor);
  result.shape[along->axis] = along->to;
  return df_reshape(g, df_broadcast(g, spread, repeated.rank, repeated.shape), result.rank, result.shape);
}

/* A position that the rounding of its scale has moved just off the middle between two elements is still a tie. */
static df_value rounded(df_graph *g, const resizing *how, const resized_axis *along, df_value position) {
  const double tie = 1e-6;
  if (how->rounding == CEIL || (how->rounding == BY_DIRECTION && along->number < 1))
    return df_unary(g, DF_OP_CEIL, position);
  df_value below = df_unary(g, DF_OP_FLOOR, position);
  if (how->rounding > PREFER_CEIL) return below;
  df_value past_middle = df_onnx_affine(g, df_sub(g, position, below), 1, -0.5);
  df_value up = df_binary(g, DF_OP_GT, past_middle, df_real_like(g, below, how->rounding == PREFER_CEIL ? -tie : tie));
  return df_add(g, below, df_cast(g, up, how->real));
}

static df_value nearest(df_graph *g, const resizing *how, df_value x, const resized_axis *along) {
  int64_t factor = repeats_of(g->scope, how, along);
  if (factor) return repeat_each(g, x, along, factor);
  df_value position = rounded(g, how, along, positions(g, how, along));
  return df_take(g, x, df_onnx_clamped(g, position, along->from), along->axis);
}

/* ---- Weighted sums */

static df_value weight_at(df_graph *g, const resizing *how, const resized_axis *along, df_value tap,
                          df_value distance) {
  df_value weight = df_onnx_tap_weight(g, how->mode, distance, how->cubic);
  if (!how->exclude_outside) return weight;
  return df_where(g, df_onnx_is_inside(g, tap, along->from), weight, df_real_like(g, weight, 0));
}

/* A gather for each of the two or four taps, so that all stays elementwise. */
static df_value interpolate(df_graph *g, const resizing *how, df_value x, const resized_axis *along) {
  df_value position = positions(g, how, along), below = df_unary(g, DF_OP_FLOOR, position);
  df_value sum = NULL, total_weight = NULL;
  for (int offset = 1 - (int)how->mode; offset <= (int)how->mode; offset++) {
    df_value tap = df_onnx_affine(g, below, 1, offset),
             weight = weight_at(g, how, along, tap, df_sub(g, tap, position));
    df_value elements = df_widen(g, df_take(g, x, df_onnx_clamped(g, tap, along->from), along->axis));
    df_value term = df_mul(g, elements, lined_up(g, weight, x, along->axis));
    sum = sum ? df_add(g, sum, term) : term;
    total_weight = total_weight ? df_add(g, total_weight, weight) : weight;
  }
  return how->exclude_outside ? df_div(g, sum, lined_up(g, total_weight, x, along->axis)) : sum;
}

/* At least as many taps as have a weight on one side, once the weights are stretched by a scale below 1. */
static df_dim reach_of(df_scope *scope, const resizing *how, const resized_axis *along) {
  df_dim reach = df_dim_constant(scope, how->mode), one = df_dim_constant(scope, 1), to = along->to;
  if (along->number > 0) return df_dim_constant(scope, (int64_t)ceil(fmin(how->mode / along->number, INT32_MAX)));
  if (how->aspect != STRETCH) to = df_dim_sub(scope, to, one); /* it was rounded */
  df_dim stretched = df_dim_ceildiv(scope, df_dim_mul(scope, reach, along->from), df_dim_max(scope, to, one));
  return df_dim_simplify(scope, df_dim_max(scope, stretched, reach));
}

/* The taps are an axis of their own, since the sizes decide how many there are. */
static df_value antialias(df_graph *g, const resizing *how, df_value x, const resized_axis *along) {
  df_dim reach = reach_of(g->scope, how, along);
  df_value position = df_unsqueeze(g, positions(g, how, along), DF_AXIS(1));
  df_value offsets = df_cast(g, df_iota(g, df_dim_add(g->scope, reach, reach)), how->real);
  offsets = df_onnx_affine(g, df_sub(g, offsets, df_onnx_dim_like(g, offsets, reach)), 1, 1);
  df_value taps = df_add(g, df_unary(g, DF_OP_FLOOR, position), offsets);
  df_value shrinking = df_binary(g, DF_OP_MIN, along->scale, df_real_like(g, taps, 1));
  df_value weights = weight_at(g, how, along, taps, df_mul(g, df_sub(g, taps, position), shrinking));
  weights = df_div(g, weights, df_reduce_over(g, DF_SUM, weights, DF_AXIS(1), true));
  df_value elements = df_widen(g, df_take(g, x, df_onnx_clamped(g, taps, along->from), along->axis));
  weights = lined_up(g, weights, elements, along->axis);
  df_value zero = df_real_like(g, weights, 0); /* a spare tap must not spread an infinity */
  df_value terms = df_where(g, df_binary(g, DF_OP_EQ, weights, zero), zero, df_mul(g, elements, weights));
  return df_reduce_over(g, DF_SUM, terms, DF_AXIS(along->axis + 1), false);
}

static df_value resize_axis(df_graph *g, const resizing *how, df_value x, const resized_axis *along) {
  df_graph_require(g, along->from, DF_GE, df_dim_constant(g->scope, along->number == 0),
                   "an empty axis cannot be resized");
  if (how->mode == ONNX_NEAREST) return nearest(g, how, x, along);
  if (!how->antialias || along->number >= 1) return interpolate(g, how, x, along);
  bool enlarges = along->number == 0 && how->aspect == STRETCH && df_proves(g->scope, along->to, DF_GE, along->from);
  return enlarges ? interpolate(g, how, x, along) : antialias(g, how, x, along);
}

/* ---- The op */

static resizing read_resizing(const onnx_call *call) {
  resizing how = {
      .mode = df_onnx_choice(call, "mode", "nearest linear cubic"),
      .mapping = df_onnx_choice(call, "coordinate_transformation_mode",
                                "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric "
                                "tf_half_pixel_for_nn tf_crop_and_resize"),
      .rounding = df_onnx_choice(call, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil"),
      .aspect = df_onnx_choice(call, "keep_aspect_ratio_policy", "stretch not_larger not_smaller"),
      .antialias = df_onnx_integer(call, "antialias", 0),
      .exclude_outside = df_onnx_integer(call, "exclude_outside", 0),
      .cubic = df_onnx_real(call, "cubic_coeff_a", -0.75),
  };
  how.real = call->operands[0]->dtype == DF_F64 && how.mode != ONNX_NEAREST ? DF_F64 : DF_F32;
  if (scales_operand(call) == 1) {
    how.mapping = ASYMMETRIC;
    how.rounding = BY_DIRECTION;
  }
  return how;
}

static df_value ratio(df_graph *g, df_dtype real, df_dim to, df_dim from) {
  return df_div(g, df_cast(g, df_dim_as_value(g, to), real), df_cast(g, df_dim_as_value(g, from), real));
}

/* The scale that all the axes share, where the aspect is kept. */
static df_value common_scale(const onnx_call *call, const resizing *how, const onnx_axes *axes, onnx_list sizes) {
  df_value common = NULL;
  for (int i = 0; i < axes->count; i++) {
    df_value own = ratio(call->graph, how->real, sizes.items[i], call->operands[0]->shape[axes->items[i]]);
    common = i ? df_binary(call->graph, how->aspect == NOT_LARGER ? DF_OP_MIN : DF_OP_MAX, common, own) : own;
  }
  return common;
}

/* Item `index` of the crop, which has the starts and then the ends. */
static df_value crop_bound(const onnx_call *call, const resizing *how, int index) {
  df_graph *g = call->graph;
  return df_convert(g, df_take(g, call->operands[1], df_integer(g, DF_I64, index), 0), how->real);
}

static bool is_number(df_value x, double wanted) {
  df_number number;
  return x && df_uniform_number(x, &number) && number.real == wanted;
}

static bool changes_nothing(df_scope *scope, const resizing *how, const resized_axis *along) {
  if (how->mapping == CROP && !(is_number(along->start, 0) && is_number(along->end, 1))) return false;
  if (along->number > 0) return along->number == 1;
  return how->aspect == STRETCH && df_same_dim(scope, along->from, along->to);
}

static df_value resize_all(onnx_call *call, const resizing *how, const onnx_axes *axes, onnx_list sizes,
                           const df_type *type) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], inside = df_integer(g, DF_BOOL, true);
  for (int i = 0; i < axes->count && !df_onnx_failed(call); i++) {
    int axis = axes->items[i];
    resized_axis along = {.axis = axis, .from = x->shape[axis], .to = df_dim_simplify(call->scope, type->shape[axis])};
    if (!sizes.count) along.number = known_scale(call, i);
    if (how->mapping == CROP) {
      along.start = crop_bound(call, how, i);
      along.end = crop_bound(call, how, axes->count + i);
    }
    if (changes_nothing(call->scope, how, &along)) continue;
    if (!sizes.count)
      along.scale = df_real(g, how->real, along.number);
    else
      along.scale =
          how->aspect == STRETCH ? ratio(g, how->real, along.to, along.from) : common_scale(call, how, axes, sizes);
    x = resize_axis(g, how, x, &along);
    if (how->mapping != CROP) continue;
    df_value inside_axis = df_onnx_is_inside(g, positions(g, how, &along), along.from);
    inside = df_binary(g, DF_OP_AND, inside, lined_up(g, inside_axis, x, axis));
  }
  x = df_where(g, inside, x, df_real_like(g, x, df_onnx_real(call, "extrapolation_value", 0)));
  return df_convert(g, x, type->dtype);
}

/* `variant` is true for Upsample. */
static df_value resize(onnx_call *call) {
  df_value x = call->operands[0], crop = df_onnx_optional(call, 1);
  resizing how = read_resizing(call);
  onnx_list sizes = df_onnx_list(call, 3, NULL);
  onnx_axes axes;
  if (!df_onnx_axes(call, df_onnx_list(call, INT_MAX, "axes"), x->rank, &axes)) return NULL;
  if (!axes.count) axes = df_onnx_axes_from(0, x->rank);
  int64_t count = sizes.count ? sizes.count : count_scales(call);
  if (count >= 0 && count != axes.count)
    return ONNX_REFUSE(call, "%s needs a scale or a size for each of %d axes", call->op->name, axes.count);
  if (how.mapping == CROP && (!crop || crop->rank != 1 || !df_dim_is(crop->shape[0], 2 * (int64_t)axes.count)))
    return ONNX_REFUSE(call, "a crop needs a start and an end for each of %d axes", axes.count);
  if (!sizes.count) how.aspect = STRETCH;

  df_type type = resized_type(call, &how, &axes, sizes);
  for (int axis = 0; axis < type.rank; axis++)
    if (!type.shape[axis]) return df_onnx_opaque(call, 1, &type);
  if (how.mode == ONNX_NEAREST || df_dtype_is_real(x->dtype)) return resize_all(call, &how, &axes, sizes, &type);
  call->reason = "runtimes differ on how to round integers that are interpolated";
  return df_onnx_opaque(call, 1, &type);
}

const onnx_op df_onnx_resize_ops[] = {
    {"Resize", resize, 1, 4, false, 0},
    {"Upsample", resize, 1, 2, true, 0},
    {0},
};
