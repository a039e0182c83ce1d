/* GridSample and RoiAlign, which gather at positions that are data, and AffineGrid, which makes such positions.
 *
 * A grid's last axis has a coordinate for each spatial axis, the innermost first, which runs from -1 to 1. */
#include "formats/onnx/interpolation.h"
#include "formats/onnx/parts.h"

enum { MOST_SAMPLED_AXES = 3, MOST_TAPS = 4 };

typedef enum outside { ZEROS, BORDER, REFLECTION } outside;

typedef struct sampling {
  onnx_interpolation mode;
  outside outside;
  bool corners; /* -1 and 1 are the centres of the first and last elements, not their outer edges */
} sampling;

/* One of the elements along an axis that a sample reads. Each part has a value for every point of the grid. */
typedef struct tap {
  df_value index, inside, weight;
} tap;

/* Mirrors a position at the ends of the axis until it lies between them. */
static df_value reflected(df_graph *g, const sampling *how, df_value position, df_dim length) {
  double low = how->corners ? 0 : -0.5;
  df_value span = df_onnx_affine(g, df_onnx_dim_like(g, position, length), 1, how->corners ? -1 : 0);
  df_value period = df_binary(g, DF_OP_MAX, df_add(g, span, span), df_real_like(g, span, 1));
  df_value phase = df_binary(g, DF_OP_FMOD, df_unary(g, DF_OP_ABS, df_onnx_affine(g, position, 1, -low)), period);
  return df_onnx_affine(g, df_binary(g, DF_OP_MIN, phase, df_sub(g, period, phase)), 1, low);
}

static df_value position_of(df_graph *g, const sampling *how, df_value coordinate, df_dim length) {
  df_value size = df_onnx_dim_like(g, coordinate, length), shifted = df_onnx_affine(g, coordinate, 1, 1);
  if (how->corners) return df_mul(g, df_onnx_affine(g, shifted, 0.5, 0), df_onnx_affine(g, size, 1, -1));
  return df_onnx_affine(g, df_mul(g, shifted, size), 0.5, -0.5);
}

static int find_taps(df_graph *g, const sampling *how, df_value coordinate, df_dim length, tap *taps) {
  df_value position = position_of(g, how, coordinate, length);
  df_value below = df_unary(g, how->mode == ONNX_NEAREST ? DF_OP_ROUND : DF_OP_FLOOR, position);
  int count = 0;
  for (int offset = how->mode == ONNX_CUBIC ? -1 : 0; offset <= (int)how->mode; offset++) {
    df_value at = df_onnx_affine(g, below, 1, offset);
    taps[count++] = (tap){
        .index = df_onnx_clamped(g, how->outside == REFLECTION ? reflected(g, how, at, length) : at, length),
        .inside = how->outside == ZEROS ? df_onnx_is_inside(g, at, length) : df_integer(g, DF_BOOL, true),
        .weight = how->mode == ONNX_NEAREST ? NULL : df_onnx_tap_weight(g, how->mode, df_sub(g, at, position), -0.75),
    };
  }
  return count;
}

typedef struct sampler {
  df_graph *graph;
  df_value x, flat; /* the input, and the same with its spatial axes as one */
  df_dim shape[3];  /* the batch, the channels and the points */
  int tap_count;
  tap taps[MOST_SAMPLED_AXES][MOST_TAPS];
} sampler;

/* Interpolates along the spatial axes from `axis` on. `index` and `inside` stand for the taps of those before it. */
static df_value sample(const sampler *s, int axis, df_value index, df_value inside) {
  df_graph *g = s->graph;
  if (axis == s->x->rank - 2) {
    df_value elements = df_gather(g, s->flat, df_broadcast(g, index, 3, s->shape), 2);
    return df_where(g, inside, elements, df_real_like(g, elements, 0));
  }
  df_value sum = NULL, start = df_mul(g, index, df_dim_as_value(g, s->x->shape[axis + 2]));
  for (const tap *each = s->taps[axis]; each < s->taps[axis] + s->tap_count; each++) {
    df_value term = sample(s, axis + 1, df_add(g, start, each->index), df_binary(g, DF_OP_AND, inside, each->inside));
    if (each->weight) term = df_mul(g, df_widen(g, term), each->weight);
    sum = sum ? df_add(g, sum, term) : term;
  }
  return sum;
}

static df_value sample_all(const onnx_call *call, const sampling *how, const df_type *type) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], grid = call->operands[1];
  int count = x->rank - 2;
  df_dim points = df_dim_product(call->scope, count, type->shape + 2), one = df_onnx_number(call, 1);
  sampler s = {.graph = g, .x = x, .shape = {x->shape[0], x->shape[1], points}};
  s.flat = df_reshape(g, x, 3, (df_dim[]){x->shape[0], x->shape[1], df_dim_product(call->scope, count, x->shape + 2)});
  grid = df_widen(g, grid);
  if (how->mode != ONNX_NEAREST) grid = df_convert(g, grid, x->dtype == DF_F64 ? DF_F64 : DF_F32);
  for (int i = 0; i < count; i++) {
    df_graph_require(g, x->shape[i + 2], DF_GE, one, "an empty axis cannot be sampled");
    df_value coordinate = df_narrow(g, grid, -1, df_onnx_number(call, count - 1 - i), one, 1);
    coordinate = df_reshape(g, coordinate, 3, (df_dim[]){x->shape[0], one, points});
    s.tap_count = find_taps(g, how, coordinate, x->shape[i + 2], s.taps[i]);
  }
  df_value samples = sample(&s, 0, df_integer(g, DF_I64, 0), df_integer(g, DF_BOOL, true));
  return df_convert(g, df_reshape(g, samples, type->rank, type->shape), x->dtype);
}

static df_value grid_sample(onnx_call *call) {
  df_value x = call->operands[0], grid = call->operands[1];
  if (!df_onnx_has_rank(call, x, "the input", 3, DF_MAX_RANK) ||
      !df_onnx_has_rank(call, grid, "the grid", x->rank, x->rank))
    return NULL;
  if (!df_dtype_is_real(grid->dtype)) return ONNX_REFUSE(call, "the grid is %s, not real", df_dtype_name(grid->dtype));
  static const onnx_interpolation modes[] = {ONNX_LINEAR, ONNX_NEAREST, ONNX_CUBIC};
  sampling how = {
      .mode =
          modes[df_onnx_choice(call, "mode", call->opset < 20 ? "bilinear nearest bicubic" : "linear nearest cubic")],
      .outside = df_onnx_choice(call, "padding_mode", "zeros border reflection"),
      .corners = df_onnx_integer(call, "align_corners", 0),
  };
  df_graph_require(call->graph, grid->shape[0], DF_EQ, x->shape[0], "the grid's batch is not the input's");
  df_graph_require(call->graph, grid->shape[x->rank - 1], DF_EQ, df_onnx_number(call, x->rank - 2),
                   "the grid needs a coordinate for each spatial axis");
  df_type type = df_onnx_type_of(x);
  for (int axis = 2; axis < x->rank; axis++) type.shape[axis] = grid->shape[axis - 1];
  if (x->rank - 2 > MOST_SAMPLED_AXES) call->reason = "it has more than 3 spatial axes";
  if (how.mode != ONNX_NEAREST && !df_dtype_is_real(x->dtype))
    call->reason = "runtimes differ on how to round integers that are interpolated";
  return call->reason ? df_onnx_opaque(call, 1, &type) : sample_all(call, &how, &type);
}

/* The coordinate of each element of an axis. */
static df_value coordinates(df_graph *g, df_dim length, df_dtype real, bool corners) {
  df_value i = df_cast(g, df_iota(g, length), real), size = df_onnx_dim_like(g, i, length);
  if (corners) size = df_binary(g, DF_OP_MAX, df_onnx_affine(g, size, 1, -1), df_real_like(g, i, 1));
  return df_onnx_affine(g, df_div(g, df_onnx_affine(g, i, 2, corners ? 0 : 1), size), 1, -1);
}

static df_value affine_grid(onnx_call *call) {
  df_graph *g = call->graph;
  df_value theta = call->operands[0];
  onnx_list size = df_onnx_list(call, 1, NULL);
  if (!df_onnx_has_rank(call, theta, "theta", 3, 3)) return NULL;
  if (!df_dtype_is_real(theta->dtype)) return ONNX_REFUSE(call, "theta is %s, not real", df_dtype_name(theta->dtype));
  if (!size.known) return df_onnx_opaque_of_rank(call, size.count < 0 ? DF_UNKNOWN_RANK : size.count);
  if (size.count != 4 && size.count != 5) return ONNX_REFUSE(call, "AffineGrid needs 4 or 5 sizes, not %d", size.count);
  int count = size.count - 2;
  df_graph_require(g, theta->shape[1], DF_EQ, df_onnx_number(call, count), "theta needs a row for each spatial axis");
  df_graph_require(g, theta->shape[2], DF_EQ, df_onnx_number(call, count + 1), "theta needs one more column than rows");
  df_value matrix = df_unsqueeze(g, df_widen(g, theta), df_onnx_axes_from(1, count + 1).set);
  df_value grid = df_take(g, matrix, df_integer(g, DF_I64, count), -1);
  bool corners = df_onnx_integer(call, "align_corners", 0);
  for (int column = 0; column < count; column++) {
    df_value along = coordinates(g, size.items[size.count - 1 - column], df_value_dtype(matrix), corners);
    along = df_unsqueeze(g, along, df_onnx_axes_from(1, column + 2).set);
    grid = df_add(g, grid, df_mul(g, along, df_take(g, matrix, df_integer(g, DF_I64, column), -1)));
  }
  return df_convert(g, grid, theta->dtype);
}

/* ---- RoiAlign. Its samples have six axes: the regions, the channels, the bins' two, and two within a bin. */

enum { SAMPLE_RANK = 6 };

/* `axis` is 0 for the height. */
static void find_region_taps(const onnx_call *call, int axis, df_dim bins, df_dim ratio, tap taps[2]) {
  df_graph *g = call->graph;
  df_dim length = call->operands[0]->shape[2 + axis];
  const char *modes = "half_pixel output_half_pixel";
  bool is_shifted = call->opset >= 16 && !df_onnx_choice(call, "coordinate_transformation_mode", modes);
  df_value corners =
      df_onnx_affine(g, df_widen(g, call->operands[1]), df_onnx_real(call, "spatial_scale", 1), is_shifted ? -0.5 : 0);
  df_value start = df_onnx_along(g, df_take(g, corners, df_integer(g, DF_I64, 1 - axis), 1), 0, SAMPLE_RANK);
  df_value end = df_onnx_along(g, df_take(g, corners, df_integer(g, DF_I64, 3 - axis), 1), 0, SAMPLE_RANK);
  df_value size = is_shifted ? df_sub(g, end, start) : df_onnx_with(g, DF_OP_MAX, df_sub(g, end, start), 1);
  df_value bin_size = df_div(g, size, df_onnx_dim_like(g, size, bins));
  df_value bin = df_convert(g, df_onnx_positions(g, bins, 2 + axis, SAMPLE_RANK), df_value_dtype(size));
  df_value part = df_convert(g, df_onnx_positions(g, ratio, 4 + axis, SAMPLE_RANK), df_value_dtype(size));
  df_value within = df_div(g, df_mul(g, df_onnx_affine(g, part, 1, 0.5), bin_size), df_onnx_dim_like(g, size, ratio));
  df_value position = df_add(g, df_add(g, start, df_mul(g, bin, bin_size)), within);
  df_value limit = df_onnx_dim_like(g, position, length);
  df_value inside =
      df_binary(g, DF_OP_AND, df_onnx_with(g, DF_OP_GE, position, -1), df_binary(g, DF_OP_LE, position, limit));
  position = df_binary(g, DF_OP_MIN, df_onnx_with(g, DF_OP_MAX, position, 0), df_onnx_affine(g, limit, 1, -1));
  df_graph_require(g, length, DF_GE, df_onnx_number(call, 1), "an empty axis cannot be sampled");
  for (int i = 0; i < 2; i++) {
    df_value at = df_onnx_affine(g, df_unary(g, DF_OP_FLOOR, position), 1, i);
    taps[i] =
        (tap){df_onnx_clamped(g, at, length), inside, df_onnx_tap_weight(g, ONNX_LINEAR, df_sub(g, at, position), 0)};
  }
}

/* In ONNX's tests and in ONNX Runtime, "max" takes the largest of the weighted taps, not of their sums. */
static df_value sample_regions(const onnx_call *call, const df_type *type, df_dim ratio) {
  df_graph *g = call->graph;
  df_value x = call->operands[0], samples = NULL;
  bool takes_max = df_onnx_choice(call, "mode", "avg max");
  tap taps[2][2];
  for (int axis = 0; axis < 2; axis++) find_region_taps(call, axis, type->shape[2 + axis], ratio, taps[axis]);
  df_value flat = df_reshape(g, x, 1, (df_dim[]){df_dim_product(call->scope, 4, x->shape)});
  for (int corner = 0; corner < 4; corner++) {
    const tap *down = &taps[0][corner / 2], *across = &taps[1][corner % 2];
    const df_value indices[] = {df_onnx_along(g, call->operands[2], 0, SAMPLE_RANK),
                                df_onnx_positions(g, x->shape[1], 1, SAMPLE_RANK), down->index, across->index};
    df_value term = df_widen(g, df_take(g, flat, df_flat_position(g, 4, indices, x->shape), 0));
    term = df_mul(g, df_mul(g, down->weight, across->weight), term);
    term = df_where(g, df_binary(g, DF_OP_AND, down->inside, across->inside), term, df_real_like(g, term, 0));
    samples = samples ? df_binary(g, takes_max ? DF_OP_MAX : DF_OP_ADD, samples, term) : term;
  }
  return df_convert(
      g, df_reduce_over(g, takes_max ? DF_MAX : DF_MEAN, samples, df_onnx_axes_from(4, SAMPLE_RANK).set, false),
      x->dtype);
}

static df_dim count_or_one(const onnx_call *call, const char *name) {
  return df_onnx_number(call, df_onnx_count_or_one(call, name));
}

static df_value align_regions(onnx_call *call) {
  df_value x = df_onnx_operand(call, 0, "the input", 4, 4), regions = df_onnx_operand(call, 1, "the regions", 2, 2);
  df_value images = df_onnx_operand(call, 2, "the batch indices", 1, 1);
  if (!x || !regions || !images) return NULL;
  if (!df_dtype_is_real(x->dtype) || regions->dtype != x->dtype || !df_dtype_is_integer(images->dtype))
    return ONNX_REFUSE(call, "RoiAlign takes an input and regions of one real type, and integer indices");
  df_graph_require(call->graph, regions->shape[1], DF_EQ, df_onnx_number(call, 4), "a region has four coordinates");
  df_graph_require(call->graph, regions->shape[0], DF_EQ, images->shape[0], "each region needs a batch index");
  df_type type = {
      x->dtype,
      4,
      {regions->shape[0], x->shape[1], count_or_one(call, "output_height"), count_or_one(call, "output_width")}};
  if (df_onnx_integer(call, "sampling_ratio", 0))
    return sample_regions(call, &type, count_or_one(call, "sampling_ratio"));
  call->reason = "each region's size decides its count of samples";
  return df_onnx_opaque(call, 1, &type);
}

const onnx_op df_onnx_sampling_ops[] = {
    {"AffineGrid", affine_grid, 2, 2, 0, 0},
    {"GridSample", grid_sample, 2, 2, 0, 0},
    {"RoiAlign", align_regions, 3, 3, 0, 0},
    {0},
};
