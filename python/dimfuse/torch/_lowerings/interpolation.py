"""The gradient of an interpolation, as an op of our own. PyTorch would trace it as a scatter for each tap.

Along one axis at a time, each element gathers from a run of results that is sure to hold all those that read it.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

from ... import Dim, Value
from .site import Site, lowers, own_op, trailed, wide

# How many elements of the input a result is drawn from, along an axis.
TAPS = {"nearest": 1, "nearest-exact": 1, "linear": 2, "bilinear": 2, "trilinear": 2, "bicubic": 4}
_CUBIC = -0.75
_SPARE = 2  # results in a run, for the rounding of its ends


@own_op
def interpolate_backward(
    dy: torch.Tensor, shape: Sequence[int], mode: str, corners: bool, scales: Sequence[float]
) -> torch.Tensor:
    """`scales` is empty where the sizes give them."""
    name = "_upsample_nearest_exact" if mode == "nearest-exact" else f"upsample_{mode}"
    op = getattr(torch.ops.aten, f"{name}{dy.ndim - 2}d_backward")
    dx = op(dy, dy.shape[2:], shape, *([corners] if TAPS[mode] > 1 else []), *scales)
    return dx.contiguous(memory_format=suggest_memory_format(dy))


@interpolate_backward.register_fake
def _(dy: Any, shape: Sequence[int], *_: Any) -> Any:
    return torch.empty(shape, dtype=dy.dtype, device=dy.device, memory_format=suggest_memory_format(dy))


@dataclass(frozen=True)
class _Axis:
    mode: str
    corners: bool
    scale: float | None
    inputs: Dim
    results: Dim

    def step(self, at: Site, dtype: str) -> Value:
        """From one result to the next, in elements of the input."""
        if self.scale and not self.corners:
            return at.graph.constant(1 / self.scale, dtype)
        inputs, results = (at.graph.constant(each - int(self.corners), dtype) for each in (self.inputs, self.results))
        return inputs / results.maximum(1)

    def position(self, result: Value, step: Value) -> Value:
        if self.corners or self.mode == "nearest":
            return result * step
        return (result + 0.5) * step if self.mode == "nearest-exact" else (result + 0.5) * step - 0.5

    def run_length(self) -> Dim | int:
        if self.scale and not self.corners:
            return math.ceil(TAPS[self.mode] * self.scale) + _SPARE
        reach = TAPS[self.mode] * (self.results - int(self.corners))
        return reach.ceildiv((self.inputs - int(self.corners)).max(1)) + _SPARE


def _cubic(distance: Value) -> Value:
    near = ((_CUBIC + 2) * distance - (_CUBIC + 3)) * distance * distance + 1
    return (distance <= 1).where(near, _CUBIC * (distance - 1) * (distance - 2) * (distance - 2))


def _weight(taps: int, position: Value, element: Value, last: Value) -> Value:
    """That of an element in the result at a position. A tap outside the axis reads its nearest end."""
    below = position.graph.elementwise("floor", position)
    if taps == 1:
        return (below.minimum(last) == element).cast(position.dtype)
    if taps == 2:
        return (1 - abs(position.maximum(0).minimum(last) - element)).maximum(0)
    first, *others = (
        ((below + tap).maximum(0).minimum(last) == element).where(_cubic(abs(below + tap - position)), 0)
        for tap in range(-1, 3)
    )
    return sum(others, first)


def _gather_along(at: Site, dy: Value, axis: int, how: _Axis) -> Value:
    taps, step = TAPS[how.mode], how.step(at, dy.dtype)
    element = trailed(at.graph.iota(how.inputs), 1).cast(dy.dtype)
    origin = how.position(at.graph.constant(0, dy.dtype), step)
    first = (step > 0).where((element - taps // 2 - origin) / step, 0).maximum(0).cast("i64")
    results = first + at.graph.iota(how.run_length())
    last = at.graph.constant(how.inputs - 1, dy.dtype)
    weight = (results < how.results).where(_weight(taps, how.position(results.cast(dy.dtype), step), element, last), 0)
    weight = trailed(weight, dy.rank - 1 - axis)
    return (weight != 0).where(weight * dy.take(results.minimum(how.results - 1), axis), 0).sum(axis + 1)


@lowers("dimfuse::interpolate_backward")
def gradient(at: Site, dy: Value, _shape: Any, mode: str, corners: bool, scales: Sequence[float]) -> Value:
    dy = wide(dy)
    if TAPS[mode] == 1 and scales and all(scale.is_integer() for scale in scales):  # each element was only repeated
        blocks = [size for length, scale in zip(at.shape[2:], scales, strict=True) for size in (length, int(scale))]
        return dy.reshape([*at.shape[:2], *blocks]).sum(range(3, 2 + len(blocks), 2))
    for axis in range(2, dy.rank):
        scale = scales[axis - 2] if scales else None
        dy = _gather_along(at, dy, axis, _Axis(mode, corners, scale, at.shape[axis], dy.shape[axis]))
    return dy
