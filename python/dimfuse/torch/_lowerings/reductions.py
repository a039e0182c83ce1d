"""Lowerings of reductions, softmaxes, norms and their gradients."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ... import Dim, Value
from .site import Kind, Site, at_least_vector, axes_of, count_of, wide, widened
from .site import lowers as _lowers

Axes = int | Sequence[int] | None

lowers = functools.partial(_lowers, kind=Kind.REDUCTION)


def _others(x: Value, axes: Sequence[int]) -> list[int]:
    return [axis for axis in range(x.rank) if axis not in axes]


# Plain reductions


def _accumulable(at: Site, x: Value) -> Value:
    """In the result's type, to which a `dtype` argument has converted the operand."""
    return x.cast(at.dtype).cast("i64" if at.dtype == "bool" else widened(at.dtype))


def _ordered(x: Value) -> Value:
    return x.cast("u8") if x.dtype == "bool" else x


def _in_built_order(at: Site, x: Value, axes: Axes, keep: bool) -> tuple[Value, list[int], Callable[[Value], Value]]:
    """The operand and the axes in the order that the work on it is built in, so that all share one walk of a row. The
    function turns a result that has kept its axes into the op's own."""
    order = [0, *range(2, x.rank), 1] if at.reads_channels_last and x.rank > 2 else list(range(x.rank))
    reduced = axes_of(x, axes)

    def restored(result: Value) -> Value:
        result = result.transpose([order.index(axis) for axis in range(x.rank)])
        return result if keep else result.reshape([x.shape[axis] for axis in _others(x, reduced)])

    return x.transpose(order), sorted(map(order.index, reduced)), restored


def accumulate(
    reduce: Callable[..., Value], at: Site, x: Value, axes: Axes = None, keep: bool = False, **_: Any
) -> Value:
    x, axes, restored = _in_built_order(at, x, axes, keep)
    return restored(reduce(_accumulable(at, x), axes, True))


def extreme(reduce: Callable[..., Value], at: Site, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return reduce(_ordered(x), axes_of(x, axes), keep)


def position(reduce: Callable[..., Value], at: Site, x: Value, axis: int | None = None, keep: bool = False) -> Value:
    x = _ordered(x)
    if axis is None or not x.rank:
        return reduce(x.reshape([count_of(x)]), 0)
    return reduce(x, axis, keep)


def test(reduce: Callable[..., Value], at: Site, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    """Here alone, an empty list of axes means none."""
    return reduce(x.cast("bool"), [] if axes == [] else axes_of(x, axes), keep)


lowers("sum sum.dim_IntList")(functools.partial(accumulate, Value.sum))
lowers("mean mean.dim")(functools.partial(accumulate, Value.mean))
lowers("prod prod.dim_int")(functools.partial(accumulate, Value.product))
lowers("amax max")(functools.partial(extreme, Value.max))
lowers("amin min")(functools.partial(extreme, Value.min))
lowers("argmax")(functools.partial(position, Value.argmax))
lowers("argmin")(functools.partial(position, Value.argmin))
lowers("max.dim")(lambda *arguments: (extreme(Value.max, *arguments), position(Value.argmax, *arguments)))
lowers("min.dim")(lambda *arguments: (extreme(Value.min, *arguments), position(Value.argmin, *arguments)))
lowers("any any.dim any.dims")(functools.partial(test, Value.any))
lowers("all all.dim all.dims")(functools.partial(test, Value.all))
lowers("logsumexp")(functools.partial(accumulate, Value.logsumexp))


@lowers("cumsum")
def cumsum(at: Site, x: Value, axis: int, **_: Any) -> Value:
    return _accumulable(at, x).cumsum(axis) if x.rank else x


@lowers("var_mean.correction")
def var_mean(at: Site, x: Value, axes: Axes = None, *, correction: Any = None, keepdim: bool = False) -> list[Value]:
    x, axes, restored = _in_built_order(at, x, axes, keepdim)
    x = wide(x)
    centred = x - x.mean(axes, keep=True)
    freedom = at.graph.constant(count_of(x, axes), x.dtype) - at.typed(1 if correction is None else correction, x.dtype)
    return [restored((centred * centred).sum(axes, True) / freedom.maximum(0)), restored(x.mean(axes, True))]


lowers("var.correction")(lambda *arguments, **named: var_mean(*arguments, **named)[0])
lowers("std.correction")(lambda *arguments, **named: var_mean(*arguments, **named)[0].sqrt())


@lowers("std_mean.correction")
def std_mean(*arguments: Any, **named: Any) -> list[Value]:
    variance, mean = var_mean(*arguments, **named)
    return [variance.sqrt(), mean]


@lowers("aminmax")
def both_extremes(at: Site, x: Value, *, dim: int | None = None, keepdim: bool = False) -> list[Value]:
    return [extreme(reduce, at, x, dim, keepdim) for reduce in (Value.min, Value.max)]


@lowers("linalg_vector_norm")
def vector_norm(at: Site, x: Value, order: float = 2, axes: Axes = None, keep: bool = False, **_: Any) -> Value:
    x, axes = at.operand(x), axes_of(x, axes)
    if order == 2:
        return (x * x).sum(axes, keep).sqrt()
    if order in (0, 1):
        return (abs(x) if order else (x != 0).cast(x.dtype)).sum(axes, keep)
    if order in (math.inf, -math.inf):
        return abs(x).max(axes, keep) if order > 0 else abs(x).min(axes, keep)
    return (abs(x) ** at.operand(order)).sum(axes, keep) ** (1 / at.operand(order))


lowers("norm.ScalarOpt_dim")(lambda at, x, order, *rest: vector_norm(at, x, 2 if order is None else order, *rest))


# Softmaxes

lowers("_softmax")(lambda at, x, axis, _to_float: at_least_vector(wide(x)).softmax(axis))
lowers("_log_softmax")(lambda at, x, axis, _to_float: at_least_vector(wide(x)).log_softmax(axis))


@lowers("_safe_softmax")
def safe_softmax(at: Site, x: Value, axis: int, _dtype: Any = None) -> Value:
    x = at_least_vector(at.operand(x))
    return (x.max(axis, keep=True) == -math.inf).where(0, x.softmax(axis))


@lowers("_softmax_backward_data")
def softmax_backward(at: Site, dy: Value, y: Value, axis: int, _dtype: Any) -> Value:
    dy, y = wide(dy), wide(y)
    return y * (dy - (dy * y).sum(axes_of(y, axis), keep=True))


@lowers("_log_softmax_backward_data")
def log_softmax_backward(at: Site, dy: Value, y: Value, axis: int, _dtype: Any) -> Value:
    summed_axis, sums = at.by_products.get(at.node.args[0], (None, None))
    if axes_of(y, axis) != [summed_axis]:
        sums = wide(dy).sum(axes_of(y, axis), keep=True)
    return wide(dy) - wide(y).exp() * wide(sums)


# Norms. Each is the same few steps over its own axes.


def _moments(at: Site, x: Value, axes: Sequence[int], epsilon: Any) -> tuple[Value, Value, Value]:
    """The mean, the variance, and the factor that scales to unit variance."""
    variance = x.variance(axes, keep=True)
    return x.mean(axes, keep=True), variance, (variance + at.typed(epsilon, x.dtype)).rsqrt()


def _affine(unit: Value, weight: Value | None, bias: Value | None = None) -> Value:
    scaled = unit if weight is None else unit * weight.cast(unit.dtype)
    return scaled if bias is None else scaled + bias.cast(unit.dtype)


def _unit_gradient(dy: Value, unit: Value, scale: Value, axes: Sequence[int]) -> Value:
    """From the gradient of (x - mean) * scale to that of x."""
    return (dy - dy.mean(axes, keep=True) - unit * (dy * unit).mean(axes, keep=True)) * scale


def _last(x: Value, shape: Sequence[Any]) -> list[int]:
    return list(range(x.rank - len(shape), x.rank))


def _per_channel(at: Site, x: Value, *vectors: Value | None) -> list[Any]:
    return [None if each is None else at.inward(at.along(each.cast(x.dtype), 1, x.rank)) for each in vectors]


def _beside_channels(at: Site, x: Value) -> list[int]:
    """The other axes of what `inward` gave."""
    return _others(x, [x.rank - 1 if at.has_channels_last else 1])


@lowers("native_layer_norm")
def layer_norm(at: Site, x: Value, shape: Sequence[Any], weight: Any, bias: Any, epsilon: Any) -> list[Value]:
    x = wide(x)
    mean, _, scale = _moments(at, x, _last(x, shape), epsilon)
    return [_affine((x - mean) * scale, weight, bias), mean, scale]


@lowers("native_layer_norm_backward")
def layer_norm_backward(
    at: Site, dy: Value, x: Value, shape: Sequence[Any], mean: Value, scale: Value, weight: Any, *_: Any
) -> list[Value]:
    dy, scale, axes = wide(dy), wide(scale), _last(x, shape)
    unit, rows = (wide(x) - wide(mean)) * scale, _others(x, axes)
    return [_unit_gradient(_affine(dy, weight), unit, scale, axes), (dy * unit).sum(rows), dy.sum(rows)]


@lowers("_fused_rms_norm")
def rms_norm(at: Site, x: Value, shape: Sequence[Any], weight: Any, epsilon: Any) -> list[Value]:
    x = wide(x)
    if epsilon is None:
        epsilon = torch.finfo(torch.float64 if x.dtype == "f64" else torch.float32).eps
    scale = ((x * x).mean(_last(x, shape), keep=True) + at.typed(epsilon, x.dtype)).rsqrt()
    return [_affine(x * scale, weight), scale]


@lowers("_fused_rms_norm_backward")
def rms_norm_backward(
    at: Site, dy: Value, x: Value, shape: Sequence[Any], scale: Value, weight: Any, _: Any
) -> list[Value]:
    dy, scale, axes = wide(dy), wide(scale), _last(x, shape)
    unit, scaled = wide(x) * scale, _affine(dy, weight)
    return [(scaled - unit * (scaled * unit).mean(axes, keep=True)) * scale, (dy * unit).sum(_others(x, axes))]


def _grouped(at: Site, x: Value, groups: Dim) -> tuple[Value, list[int]]:
    """What `inward` gave, with an axis of groups; and the axes within a group."""
    channels = x.shape[-1 if at.has_channels_last else 1]
    x.graph.assume(channels % groups == 0)
    if at.has_channels_last:
        return x.reshape([x.shape[0], count_of(x, range(1, x.rank - 1)), groups, channels // groups]), [1, 3]
    return x.reshape([x.shape[0], groups, channels // groups * count_of(x, range(2, x.rank))]), [2]


@lowers("native_group_norm")
def group_norm(
    at: Site, x: Value, weight: Any, bias: Any, _n: Any, _c: Any, _hw: Any, groups: Any, epsilon: Any
) -> list[Value]:
    x = wide(at.inward(x))
    grouped, axes = _grouped(at, x, at.dim(groups))
    mean, _, scale = _moments(at, grouped, axes, epsilon)
    unit = ((grouped - mean) * scale).reshape(x.shape)
    return [at.outward(_affine(unit, *_per_channel(at, x, weight, bias))), mean, scale]


@lowers("native_group_norm_backward")
def group_norm_backward(
    at: Site, dy: Value, x: Value, mean: Value, scale: Value, weight: Any, *sizes: Any
) -> list[Value]:
    dy, x, groups, others = wide(at.inward(dy)), wide(at.inward(x)), at.dim(sizes[3]), _beside_channels(at, x)
    grouped, axes = _grouped(at, x, groups)
    kept = [1 if axis in axes else size for axis, size in enumerate(grouped.shape)]
    mean, scale = (wide(each).reshape(kept) for each in (mean, scale))
    unit, (weight,) = (grouped - mean) * scale, _per_channel(at, x, weight)
    if not at.has_channels_last:
        dx = _unit_gradient(_affine(dy, weight).reshape(grouped.shape), unit, scale, axes)
        return [dx.reshape(x.shape), (dy * unit.reshape(x.shape)).sum(others), dy.sum(others)]
    # A group's elements lie far apart, so one pass takes the sums over each image, from which all the others follow.
    dy, weight = dy.reshape(grouped.shape), None if weight is None else weight.reshape(grouped.shape[2:])
    sums = [each.sum(1, keep=True) for each in (dy * unit, dy)]
    slope, shift = (_affine(each, weight).sum(3, keep=True) / count_of(grouped, axes) for each in sums)
    dx = (_affine(dy, weight) - shift - unit * slope) * scale
    return [at.outward(dx.reshape(x.shape)), *(each.sum(0) for each in sums)]


@lowers("_native_batch_norm_legit_functional")
def batch_norm(
    at: Site,
    x: Value,
    weight: Any,
    bias: Any,
    running_mean: Any,
    running_variance: Any,
    training: bool,
    momentum: Any,
    epsilon: Any,
) -> list[Value]:
    """The result, the mean and scale that it used, and the running mean and variance afterwards."""
    x, axes = wide(at.inward(x)), _beside_channels(at, x)
    weight, bias, *running = _per_channel(at, x, weight, bias, running_mean, running_variance)
    if training:
        mean, variance, scale = _moments(at, x, axes, epsilon)
        count, momentum = at.graph.constant(count_of(x, axes), x.dtype), at.typed(momentum, x.dtype)
        running = [
            new if old is None else (1 - momentum) * old + momentum * new
            for old, new in zip(running, (mean, variance * (count / (count - 1))), strict=True)
        ]
    else:
        mean, scale = running[0], (running[1] + at.typed(epsilon, x.dtype)).rsqrt()
    return [at.outward(_affine((x - mean) * scale, weight, bias)), mean, scale, *running]


@lowers("_native_batch_norm_legit.no_stats")
def batch_norm_without_statistics(at: Site, x: Value, weight: Any, bias: Any, *settings: Any) -> list[Value]:
    return batch_norm(at, x, weight, bias, None, None, *settings)[:3]


@_lowers("_native_batch_norm_legit_no_training")
def batch_norm_at_inference(
    at: Site, x: Value, weight: Any, bias: Any, mean: Any, variance: Any, *settings: Any
) -> list[Value]:
    return batch_norm(at, x, weight, bias, mean, variance, False, *settings)[:3]


@lowers("native_batch_norm_backward")
def batch_norm_backward(
    at: Site,
    dy: Value,
    x: Value,
    weight: Any,
    running_mean: Any,
    running_variance: Any,
    mean: Any,
    scale: Any,
    training: bool,
    epsilon: Any,
    _wanted: Any,
) -> list[Value]:
    dy, x, axes = wide(at.inward(dy)), wide(at.inward(x)), _beside_channels(at, x)
    if not training:
        mean, scale = running_mean, (running_variance.cast(x.dtype) + at.typed(epsilon, x.dtype)).rsqrt()
    weight, mean, scale = _per_channel(at, x, weight, mean, scale)
    unit, factor = (x - mean) * scale, _affine(scale, weight)
    bias_gradient, weight_gradient = dy.sum(axes, keep=True), (dy * unit).sum(axes, keep=True)
    if training:
        dy = dy - (bias_gradient + unit * weight_gradient) / count_of(x, axes)
    return [at.outward(dy * factor), weight_gradient, bias_gradient]
