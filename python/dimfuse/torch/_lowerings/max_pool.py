"""The gradient of a 2-D max pool, as ops of our own, which pass on each maximum's offset within its window."""

import itertools
import operator
from collections.abc import Sequence
from typing import Any

import torch

from ... import Value
from .site import Kind, Site, lowers, own_op, trailed, wide
from .windows import MOST_TAPS, Window, corners, holders, inner_axes, offsets_within, read_windows


def _corners(like: Any, windows: Sequence[Window]) -> tuple[Any, Any]:
    """The first row and the first column of each window."""
    rows, columns = (
        torch.arange(count, device=like.device) * window.stride - window.padding
        for count, window in zip(like.shape[-2:], windows, strict=True)
    )
    return rows[:, None], columns


def _offsets(indices: Any, width: Any, top: Any, left: Any, window_width: int) -> Any:
    row = indices // width
    return (row - top) * window_width + (indices - row * width - left)


@own_op
def max_pool_offsets(
    indices: torch.Tensor, width: int, size: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> torch.Tensor:
    """From PyTorch's indices, which count the elements of a whole plane. Traced as a formula, it would add guards."""
    corners = _corners(indices, read_windows(2, size, stride, padding, 1, False))
    return torch.empty_like(indices, dtype=torch.uint8).copy_(_offsets(indices, width, *corners, size[1]))


max_pool_offsets.register_fake(lambda indices, *_: torch.empty_like(indices, dtype=torch.uint8))


@lowers("dimfuse::max_pool_offsets")
def offsets_in_windows(at: Site, indices: Value, width: Any, size: Any, stride: Any, padding: Any) -> Value:
    source = at.node.args[0]
    if source.target is operator.getitem and source.args[0] in at.by_products:
        return at.by_products[source.args[0]]
    top, left = corners(at, read_windows(2, size, stride, padding, 1, False))
    return _offsets(indices, at.typed(width, "i64"), top, left, size[1])


def _empty(dy: Any, _offsets: Any, shape: Sequence[int], *settings: Any) -> Any:
    order = torch.channels_last if settings[-1] else torch.contiguous_format
    return torch.empty(shape, dtype=dy.dtype, device=dy.device, memory_format=order)


@own_op
def max_pool_backward(
    dy: torch.Tensor,
    offsets: torch.Tensor,
    shape: Sequence[int],
    size: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    ceil: bool,
    channels_last: bool,
) -> torch.Tensor:
    top, left = _corners(dy, read_windows(2, size, stride, padding, 1, ceil))
    indices = (top + offsets.long() // size[1]) * shape[-1] + left + offsets.long() % size[1]
    like = _empty(dy, offsets, shape, channels_last)
    return like.copy_(
        torch.ops.aten.max_pool2d_with_indices_backward(dy, like, size, stride, padding, 1, ceil, indices)
    )


max_pool_backward.register_fake(_empty)


def _gradient_by_taps(at: Site, dy: Value, offsets: Value, windows: Sequence[Window]) -> Value:
    """As a map. Each axis is cut into groups of a stride's elements, which the same few windows hold."""
    first = dy.rank - 2 - at.has_channels_last
    axes, lengths = (first, first + 1), at.shape[-2:]
    groups = [(length + window.padding).ceildiv(window.stride) for window, length in zip(windows, lengths, strict=True)]
    before, after = dy.shape[:first], dy.shape[first + 2 :]

    def tap(y: Value, backs: Sequence[int]) -> Value:
        for axis, count, back in zip(axes, groups, backs, strict=True):
            y = y.pad(axis, back, count - back - y.shape[axis])
        return y.reshape([*before, groups[0], 1, groups[1], 1, *after])

    row, column = (at.graph.iota(window.stride).cast("i32") for window in windows)
    terms = []
    for backs in itertools.product(range(windows[0].depth), range(windows[1].depth)):
        down, along = row + backs[0] * windows[0].stride, column + backs[1] * windows[1].stride
        own = (along < windows[1].size).where(trailed(down, 2) * windows[1].size + along, -1)
        terms.append((tap(offsets, backs).cast("i32") == trailed(own, len(after))).where(wide(tap(dy, backs)), 0))
    total = sum(terms[1:], terms[0])
    total = total.reshape(
        [*before, *(count * each.stride for count, each in zip(groups, windows, strict=True)), *after]
    )
    for axis, window, length in zip(axes, windows, lengths, strict=True):
        total = total.narrow(axis, window.padding, length)
    return total


@lowers("dimfuse::max_pool_backward", Kind.COSTLY)
def gradient(
    at: Site, dy: Value, offsets: Value, _shape: Any, size: Any, stride: Any, padding: Any, *more: Any
) -> Value:
    windows, lengths = read_windows(2, size, stride, padding, 1, more[0]), at.shape[-2:]
    if windows[0].depth * windows[1].depth <= MOST_TAPS:
        return at.outward(_gradient_by_taps(at, at.inward(dy), at.inward(offsets), windows))
    row, column = (offsets_within(at, *each).cast("i32") for each in zip(windows, lengths, strict=True))
    own = (column < size[1]).where(trailed(row, 2) * size[1] + column, -1)
    chosen = holders(offsets, windows, lengths, 0).cast("i32") == own
    return chosen.where(wide(holders(dy, windows, lengths, 0)), 0).sum(inner_axes(windows))
