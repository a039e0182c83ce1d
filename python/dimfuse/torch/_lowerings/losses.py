"""Lowerings of losses and their gradients."""

from collections.abc import Callable
from typing import Any

from ... import Value
from .elementwise import log_sigmoid
from .layout import not_negative
from .site import Kind, Site, count_of, lowers, wide

_NO_REDUCTION, _MEAN = 0, 1  # 2 is the sum
_LEAST_LOGARITHM, _LEAST_VARIANCE = -100, 1e-12  # PyTorch's, in a binary cross entropy and in its gradient


def _reduced(losses: Value, reduction: int) -> Value:
    return losses if reduction == _NO_REDUCTION else losses.mean() if reduction == _MEAN else losses.sum()


def _chained(at: Site, dy: Value, slopes: Value, reduction: int) -> Value:
    dx = slopes * at.operand(dy)
    return dx / count_of(slopes) if reduction == _MEAN else dx


def _weighted(at: Site, x: Value, weight: Value | None) -> Value:
    return x if weight is None else x * at.operand(weight)


# Losses of an input and a target, element by element. Some have a threshold as well.


def pairwise(name: str, loss: Callable[..., Value], slope: Callable[..., Value]) -> None:
    @lowers(name, Kind.REDUCTION)
    def forward(at: Site, x: Value, target: Value, reduction: int = _MEAN, *threshold: Any) -> Value:
        return _reduced(loss(*map(at.operand, (x, target, *threshold))), reduction)

    @lowers(f"{name}_backward")
    def backward(at: Site, dy: Value, x: Value, target: Value, reduction: int, *threshold: Any) -> Value:
        return _chained(at, dy, slope(*map(at.operand, (x, target, *threshold))), reduction)


def _huber(x: Value, target: Value, delta: Any = 1) -> Value:
    error = abs(x - target)
    return (error < delta).where(0.5 * error * error, delta * (error - 0.5 * delta))


def _smooth_l1(x: Value, target: Value, beta: Any = 1) -> Value:
    error = abs(x - target)
    return (error < beta).where(0.5 * error * error / beta, error - 0.5 * beta)


def _smooth_l1_slope(x: Value, target: Value, beta: Value) -> Value:
    return (x - target <= -beta).where(-1, (x - target >= beta).where(1, (x - target) / beta))


pairwise("mse_loss", lambda x, target: (x - target) * (x - target), lambda x, target: 2 * (x - target))
pairwise("huber_loss", _huber, lambda x, target, delta: (x - target).maximum(-delta).minimum(delta))
pairwise("smooth_l1_loss", _smooth_l1, _smooth_l1_slope)
pairwise("soft_margin_loss", lambda x, sign: -log_sigmoid(x * sign), lambda x, sign: -sign * (-x * sign).sigmoid())


@lowers("binary_cross_entropy", Kind.REDUCTION)
def binary_cross_entropy(at: Site, x: Value, target: Value, weight: Any = None, reduction: int = _MEAN) -> Value:
    x, target = at.operand(x), at.operand(target)
    losses = (target - 1) * (-x).log1p().maximum(_LEAST_LOGARITHM) - target * x.log().maximum(_LEAST_LOGARITHM)
    return _reduced(_weighted(at, losses, weight), reduction)


@lowers("binary_cross_entropy_backward")
def binary_cross_entropy_backward(
    at: Site, dy: Value, x: Value, target: Value, weight: Any = None, reduction: int = _MEAN
) -> Value:
    x = at.operand(x)
    slopes = (x - at.operand(target)) / ((1 - x) * x).maximum(_LEAST_VARIANCE)
    return _chained(at, dy, _weighted(at, slopes, weight), reduction)


@lowers("binary_cross_entropy_with_logits", Kind.REDUCTION)
def binary_cross_entropy_with_logits(
    at: Site, x: Value, target: Value, weight: Any = None, positive_weight: Any = None, reduction: int = _MEAN
) -> Value:
    x, target = at.operand(x), at.operand(target)
    logarithm = log_sigmoid(x)
    if positive_weight is not None:
        logarithm = logarithm * ((at.operand(positive_weight) - 1) * target + 1)
    return _reduced(_weighted(at, (1 - target) * x - logarithm, weight), reduction)


# Losses of classes


def _targets(at: Site, x: Value, target: Value, weight: Any, ignored: Any) -> tuple[int, Value, Value, Value]:
    """The axis of the classes, and for each target: whether it counts, its class, and that class's weight."""
    axis = min(1, x.rank - 1)
    target = target.cast("i64").reshape([*x.shape[:axis], 1, *x.shape[axis + 1 :]])
    counts = target != at.typed(ignored, "i64")
    target = counts.where(target, 0)
    return axis, counts, target, counts.where(at.operand(1 if weight is None else weight.take(target)), 0)


@lowers("nll_loss_forward nll_loss2d_forward", Kind.REDUCTION)
def nll_loss(at: Site, x: Value, target: Value, weight: Any, reduction: int, ignored: Any) -> list[Value]:
    axis, counts, target, weight = _targets(at, x, target, weight, ignored)
    losses = counts.where(-wide(x.gather(not_negative(target), axis)) * weight, 0)
    if reduction == _NO_REDUCTION and x.rank > 1:
        return [losses, at.operand(0)]
    return [losses.sum() / weight.sum() if reduction == _MEAN else losses.sum(), weight.sum()]


@lowers("nll_loss_backward nll_loss2d_backward")
def nll_loss_backward(
    at: Site, dy: Value, x: Value, target: Value, weight: Any, reduction: int, ignored: Any, total: Value
) -> Value:
    axis, counts, target, weight = _targets(at, x, target, weight, ignored)
    dy = wide(dy).reshape(target.shape) if reduction == _NO_REDUCTION else wide(dy)
    dy = dy / wide(total) if reduction == _MEAN else dy
    classes = at.along(at.graph.iota(x.shape[axis]), axis, x.rank)
    at.by_products[at.node] = axis, counts.where(-dy * weight, 0).cast(at.dtype)  # its sums along that axis
    return (counts & (classes == target)).where(-dy * weight, 0)
