/* Memory-bound pieces of real models, which must each be one kernel with every size symbolic: as a person writes them,
 * and as PyTorch's decompositions do. */
#include "plans.h"

#define X "input x: bf16[M, N]; input w: bf16[N]; input b: bf16[N];"
#define IMAGE "input x: f16[N, C, H, W]; input w: f16[C]; input b: f16[C];"
#define BACKWARD X "input dy: bf16[M, N]; g = f32(dy) * f32(w);"
#define ROW ", axes=[-1], keep=true)"

static const char *const maps[] = {
    "input x: f16[B, 1, 1, T]; input y: f16[1, H, S, 1]; z = x + y; output z",
    X "input up: bf16[M, N]; g = f32(x) + f32(b); y = bf16(g * sigmoid(g) * f32(up)); output y",
    "input x: f32[M, N]; input y: f32[N, M]; z = x + transpose(y, [1, 0]); output z",
    /* rotary embedding */
    "input q: bf16[B, S, H, D]; input c: f32[S, D]; input s: f32[S, D]; x = f32(transpose(q, [0, 2, 1, 3]))\n"
    "y = bf16(x * c + concat([-x[:, :, :, D // 2:], x[:, :, :, :D // 2]], axis=3) * s); output y",
    /* batch norm at inference; a squeeze-excite gate */
    IMAGE
    "input v: f16[C]; y = max(x * reshape(w * (1 / sqrt(v + 1e-5)), [C, 1, 1]) + reshape(b, [C, 1, 1]), 0); output y",
    IMAGE "input s: f16[N, C, 1, 1]; y = x * sigmoid(s); output y",
};

static const char *const reductions[] = {
    IMAGE "y = sum(x, axes=[0, 2, 3]); output y",
    X "y = sqrt(sum(f32(x) * f32(x), axes=[0, 1])); output y",
    /* softmax: as one op, from primitives, masked, along a middle axis, and backward */
    X "y = softmax(x); output y",
    X "e = exp(f32(x) - max(f32(x)" ROW "); y = bf16(e / sum(e" ROW "); output y",
    "input s: f16[B, H, S, T]; input m: f16[B, 1, 1, T]; y = f16(softmax(f32(s) * 0.125 + f32(m))); output y",
    "input x: f32[B, C, P]; y = softmax(x, axes=[1]); output y",
    X "input dy: bf16[M, N]; p = f32(dy) * f32(x); dx = bf16(p - f32(x) * sum(p" ROW "); output dx",
    /* RMS norm, also with the residual stream and the statistic stored */
    X "y = rms_norm(x, w); output y",
    X "input r: bf16[M, N]; h = f32(x) + f32(r); s = rsqrt(mean(h * h" ROW " + 1e-6)\n"
      "stream = bf16(h); y = bf16(h * s * f32(w)); output y, stream, s",
    /* layer norm: with GELU; with bias, residual and statistics; by the mean of squares; after an embedding */
    X "y = gelu(layer_norm(x, w, b), approximate=true); output y",
    X "input r: bf16[M, N]; h = x + b + r; m = mean(f32(h)" ROW "; s = rsqrt(variance(f32(h)" ROW " + 1e-5)\n"
      "y = bf16((f32(h) - m) * s * f32(w)); output h, y, m, s",
    X "h = f32(x); m = mean(h" ROW "; y = bf16((h - m) * rsqrt(mean(h * h" ROW " - m * m + 1e-5)); output y",
    "input ids: i64[B, S]; input table: f32[V, H]; input positions: f32[S, H]\n"
    "h = take(table, ids, axis=0) + positions; y = layer_norm(h); output y, h",
    "input x: f32[B, S, H]; y = reshape(layer_norm(reshape(x, [B * S, H])), [B, S, H]) + x; output y",
    "input x: f32[N, C, H, W]; y = transpose(layer_norm(transpose(x, [0, 2, 3, 1])), [0, 3, 1, 2]); output y",
    "input x: f32[B, S, H]; input scale: f32[B, 1, H]; y = layer_norm(x) * (1 + scale); output y",
    /* group norm: as one op; with nothing known of C; with the weight folded into the statistics */
    IMAGE "y = silu(group_norm(x, 2, w, b)); output y",
    IMAGE "g = reshape(f32(x), [N, 2, C * H * W // 2]); c = g - mean(g" ROW "\n"
          "y = f16(silu(reshape(c * rsqrt(mean(c * c" ROW
          " + 1e-5), [N, C, H, W]) * f32(reshape(w, [C, 1, 1])))); output y",
    IMAGE "g = reshape(f32(x), [N, 2, C // 2, H * W]); m = mean(g, axes=[2, 3]); s = rsqrt(variance(g, axes=[2, 3]))\n"
          "scale = reshape(s, [N, 2, 1]) * reshape(f32(w), [1, 2, C // 2]); shift = -reshape(m, [N, 2, 1]) * scale\n"
          "y = f16(f32(x) * reshape(scale, [N, C, 1, 1]) + reshape(shift, [N, C, 1, 1])); output y, m, s",
    /* batch norm with its running mean; instance norm; pooling that also stores its input */
    IMAGE "m = mean(x, axes=[0, 2, 3], keep=true); c = x - m; running = b * 0.9 + reshape(m, [C]) * 0.1\n"
          "y = max(c * rsqrt(mean(c * c, axes=[0, 2, 3], keep=true)) * reshape(w, [C, 1, 1]), 0); output y, running",
    IMAGE "y = layer_norm(x, axes=[2, 3]) * reshape(w, [C, 1, 1]); output y",
    IMAGE "h = silu(x + reshape(b, [C, 1, 1])); p = mean(h, axes=[2, 3], keep=true); output h, p",
    /* QK norm, then rotary embedding */
    "input q: bf16[B, S, H, D]; input c: f32[S, D]; input s: f32[S, D]; x = f32(transpose(rms_norm(q), [0, 2, 1, 3]))\n"
    "y = bf16(x * c + concat([-x[:, :, :, D // 2:], x[:, :, :, :D // 2]], axis=3) * s); output y",
    "input q: f32[B, S, H, 2 * D]; input c: f32[S, 1, D]; input s: f32[S, 1, D]\n"
    "y = rotary(layer_norm(q), c, s, interleaved=true); output y",
    /* cross entropy: with its gradient; by a gather, with the mean loss */
    X "input t: i64[M, 1]; p = log_softmax(f32(x)); hot = f32(iota(N) == t)\n"
      "loss = -sum(p * hot, axes=[1]); dx = bf16(exp(p) - hot); output loss, dx",
    X "input t: i64[M, 1]; p = log_softmax(f32(x)); loss = mean(-gather(p, t, axis=1), axes=[0, 1]); output loss, p",
    /* backward passes of norms, with the weights' gradients first or last, cast or not */
    BACKWARD "input m: f32[M, 1]; input s: f32[M, 1]; u = (f32(x) - m) * s\n"
             "dx = bf16((g - mean(g" ROW " - u * mean(g * u" ROW ") * s)\n"
             "dw = sum(f32(dy) * u, axes=[0]); db = sum(f32(dy), axes=[0]); output dx, dw, db",
    BACKWARD "input s: f32[M, 1]; u = f32(x) * s; dw = bf16(reshape(sum(f32(dy) * u, axes=[0], keep=true), [N]))\n"
             "dx = bf16((g - u * mean(g * u" ROW ") * s); output dx, dw",
    BACKWARD "s = rsqrt(mean(f32(x) * f32(x)" ROW
             "); u = f32(x) * s; dw = bf16(sum(f32(dy) * u, axes=[0], keep=true))\n"
             "dx = bf16((g - u * mean(g * u" ROW ") * s); output dx, dw",
    "input x: f32[B, S, H]; input dy: f32[B, S, H]; db = sum(reshape(dy, [B * S, H]), axes=[0])\n"
    "dx = dy - x * mean(dy * x" ROW "; output dx, db",
    /* GELU backward with the bias's gradient; quantising each row */
    X "input dy: bf16[M, N]; dx = dy * sigmoid(x + b); db = sum(dx, axes=[0]); output dx, db",
    X "s = max(abs(f32(x))" ROW " / 127; q = i8(round(f32(x) / s)); output q, s",
};

TEST_EACH(a_map_is_one_step, DF_COUNT(maps)) { expect_steps(maps[_i], NULL, "map"); }
TEST_EACH(a_reduction_is_one_step, DF_COUNT(reductions)) { expect_steps(reductions[_i], NULL, "reduce"); }

TEST_EACH(pooling_then_normalising_is_two_steps, 2) {
#define POOL "input h: f32[B, S, H]; input m: f32[B, S, 1]; w = m * m;"
#define NORMALISE "p = total / count; y = p * rsqrt(sum(p * p" ROW "); output y"
  expect_steps(_i ? POOL "total = sum(h * w, axes=[1]); count = sum(w, axes=[1]);" NORMALISE
                  : POOL "count = sum(w, axes=[1]); total = sum(h * w, axes=[1]);" NORMALISE,
               NULL, "reduce reduce");
}
