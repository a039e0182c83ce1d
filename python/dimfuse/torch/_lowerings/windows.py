"""Lowerings of pools, and of the paddings that repeat an edge, with their gradients.

No gradient scatters: each element of the input gathers from the few results that it went into.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ... import Dim, Value
from .._sizes import Refused
from .site import Site, lowers, trailed, wide

_NOWHERE = 2**62  # the position of padding
MOST_TAPS = 9  # of a window that is written out, and so is a map which fuses with its users


@dataclass(frozen=True)
class Window:
    """A sliding window along one axis."""

    size: int
    stride: int
    padding: int = 0
    dilation: int = 1
    overhangs: bool = False  # ceil_mode: the last place may pass the padding, unless it would start there

    @property
    def span(self) -> int:
        return (self.size - 1) * self.dilation + 1

    @property
    def after(self) -> int:
        return min(self.padding + self.stride - 1, self.span - 1) if self.overhangs else self.padding

    @property
    def depth(self) -> int:
        """The most places that hold one element."""
        return -(-self.span // self.stride)

    def places(self, length: Dim) -> Dim:
        return (length + self.padding + self.after - self.span) // self.stride + 1


def read_windows(rank: int, size: Any, stride: Any, padding: Any, dilation: Any, overhangs: bool) -> list[Window]:
    """One number stands for all the axes, and no stride for the size."""
    settings = [[each] if isinstance(each, int) else list(each) for each in (size, stride or size, padding, dilation)]
    by_axis = zip(*(each * rank if len(each) == 1 else each for each in settings), strict=True)
    return [Window(size, stride, padding, dilation, overhangs) for size, stride, padding, dilation in by_axis]


def slide(at: Site, x: Value, windows: Sequence[Window], fill: float) -> Value:
    """Each of the last axes becomes its places and its window."""
    turns = at.has_channels_last and x.rank == len(at.shape) == len(windows) + 2
    x = at.inward(x) if turns else x
    for axis, window in enumerate(windows, -len(windows) - turns):
        x = x.pad(axis, window.padding, window.after, fill)
    x = at.outward(x) if turns else x
    for axis, window in enumerate(windows, -len(windows)):
        x = x.window(axis, window.size, window.stride, window.dilation)
    return x


def inner_axes(windows: Sequence[Window]) -> list[int]:
    """Those that `slide` or `holders` has added."""
    return [-1 - 2 * i for i in range(len(windows))]


def _taps(at: Site, held: Value, windows: Sequence[Window]) -> list[Value]:
    """Each element along those axes, in row-major order and as `inward` gives it; none if they are too many."""
    axes = [held.rank + axis for axis in inner_axes(windows)[::-1]]
    counts = [held.shape[axis].constant or 0 for axis in axes]
    shape = [size for axis, size in enumerate(held.shape) if axis not in axes]
    taps = []
    for place in itertools.product(*map(range, counts)) if math.prod(counts) <= MOST_TAPS else ():
        tap = held
        for axis, index in zip(axes, place, strict=True):
            tap = tap.narrow(axis, index, 1)
        taps.append(at.inward(tap.reshape(shape)))
    return taps


def holders_along(y: Value, axis: int, window: Window, length: Dim, fill: float) -> Value:
    """The axis of places becomes the input's axis, and the `depth` places that may hold each of its elements."""
    before, after = y.shape[:axis], y.shape[axis + 1 :]
    groups = (length + window.padding).ceildiv(window.stride)  # of elements that have the same places
    y = y.pad(axis, window.depth - 1, (groups - y.shape[axis]).max(0), fill)
    y = y.window(axis, window.depth).narrow(axis, 0, groups).reshape([*before, groups, 1, window.depth, *after])
    y = y.broadcast([*before, groups, window.stride, window.depth, *after])
    return y.reshape([*before, groups * window.stride, window.depth, *after]).narrow(axis, window.padding, length)


def holders(y: Value, windows: Sequence[Window], lengths: Sequence[Dim], fill: float) -> Value:
    for axis, (window, length) in enumerate(zip(windows, lengths, strict=True), -len(windows)):
        y = holders_along(y, y.rank + axis, window, length, fill)
    return y


def offsets_within(at: Site, window: Window, length: Dim) -> Value:
    """Where each element lies within each of those places. One past the window is not held by it."""
    within = ((at.graph.iota(length) + window.padding) % window.stride).reshape([length, 1])
    return within + (window.depth - 1 - at.graph.iota(window.depth)) * window.stride


# Max pools


def corners(at: Site, windows: Sequence[Window]) -> tuple[Value, Value]:
    """The first row and the first column of each window in the plane."""
    top, left = (
        at.graph.iota(size) * window.stride - window.padding
        for size, window in zip(at.shape[-2:], windows, strict=True)
    )
    return trailed(top, 1), left


def _max_of_taps(at: Site, taps: Sequence[Value], windows: Sequence[Window], width: Dim) -> list[Value]:
    (top, left), row_taps = corners(at, windows), windows[1].size
    largest, offset = taps[0], at.inward(((-top).maximum(0) * row_taps + (-left).maximum(0)).cast("i32"))
    for number, tap in enumerate(taps[1:], 1):
        offset = ((tap > largest) | (tap != tap)).where(number, offset)
        largest = largest.maximum(tap)
    offset = at.by_products[at.node] = at.outward(offset)
    return [
        at.outward(largest),
        (top + (offset // row_taps).cast("i64")) * width + left + (offset % row_taps).cast("i64"),
    ]


def max_pool(
    rank: int, at: Site, x: Value, size: Any, stride: Any = (), padding: Any = 0, dilation: Any = 1, ceil: bool = False
) -> list[Value]:
    """The index is that of the first maximum, or of the last NaN."""
    least = -math.inf if "f" in x.dtype else torch.iinfo(at.results[0].dtype).min
    windows = read_windows(rank, size, stride, padding, dilation, ceil)
    held, axes = slide(at, x, windows, least), inner_axes(windows)
    if rank == 2 and all(window.dilation == 1 for window in windows) and (taps := _taps(at, held, windows)):
        return _max_of_taps(at, taps, windows, x.shape[-1])
    positions = slide(at, at.numbered(x.shape[-rank:]), windows, _NOWHERE)
    ranks = (held != held).where(~positions, (held == held.max(axes, keep=True)).where(positions, _NOWHERE))
    best = ranks.min(axes)
    return [held.max(axes), (best < 0).where(~best, best)]


def max_pool_backward(rank: int, at: Site, dy: Value, _x: Value, *settings: Any) -> Value:
    size, stride, padding, dilation, ceil, indices = settings
    windows, lengths = read_windows(rank, size, stride, padding, dilation, ceil), at.shape[-rank:]
    positions = at.numbered(lengths).reshape([each for length in lengths for each in (length, 1)])
    chosen = holders(indices, windows, lengths, -1) == positions
    return chosen.where(wide(holders(dy, windows, lengths, 0)), 0).sum(inner_axes(windows))


# Average pools


def _divisor(at: Site, windows: Sequence[Window], lengths: Sequence[Dim], y: Value, with_padding: bool) -> Value:
    """How many elements each place has. What overhangs the padding never counts."""
    divisor = at.graph.constant(1, "i64")
    for axis, (window, length) in enumerate(zip(windows, lengths, strict=True), -len(windows)):
        if (with_padding or not window.padding) and not window.overhangs:
            divisor = divisor * window.size
            continue
        margin = window.padding if with_padding else 0
        start = at.graph.iota(y.shape[axis]) * window.stride - window.padding
        count = (start + window.size).minimum(length + margin) - start.maximum(-margin)
        divisor = divisor * trailed(count, -1 - axis)
    return divisor.cast(y.dtype)


def average_pool(
    rank: int,
    at: Site,
    x: Value,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil: bool = False,
    with_padding: bool = True,
    divisor: int | None = None,
) -> Value:
    if "f" not in x.dtype:
        raise Refused("a pool of integers")
    windows = read_windows(rank, size, stride, padding, 1, ceil)
    total = slide(at, wide(x), windows, 0).sum(inner_axes(windows))
    return total / (divisor or _divisor(at, windows, x.shape[-rank:], total, with_padding))


def _sum_of_holders(at: Site, y: Value, windows: Sequence[Window], lengths: Sequence[Dim]) -> Value:
    held = holders(y, windows, lengths, 0)
    for axis, (window, length) in enumerate(zip(windows, lengths, strict=True), -len(windows)):
        if window.size % window.stride:
            held = trailed(offsets_within(at, window, length) < window.size, 2 * (-1 - axis)).where(held, 0)
    return held.sum(inner_axes(windows))


def average_pool_backward(rank: int, at: Site, dy: Value, _x: Value, *settings: Any) -> Value:
    size, stride, padding, ceil, with_padding, divisor = settings
    windows, lengths, dy = read_windows(rank, size, stride, padding, 1, ceil), at.shape[-rank:], wide(dy)
    return _sum_of_holders(at, dy / (divisor or _divisor(at, windows, lengths, dy, with_padding)), windows, lengths)


# Adaptive pools. Bin i of m, over n elements, runs from floor(i * n / m) to ceil((i + 1) * n / m). The bins that hold
# an element follow the same rule, with n and m swapped.


def _bins(at: Site, length: Dim, count: Dim) -> tuple[Value, Value]:
    """The start and the end of each."""
    i = at.graph.iota(count)
    return i * length // count, ((i + 1) * length + (count - 1)) // count


def _sum_of_bins(at: Site, x: Value, axis: int, count: Dim) -> Value:
    axis %= x.rank
    length = x.shape[axis]
    if count.constant and (length % count == 0).truth == "always":
        return x.reshape([*x.shape[:axis], count, length // count, *x.shape[axis + 1 :]]).sum(axis + 1)
    start, end = (trailed(each, 1) for each in _bins(at, length, count))
    positions = start + at.graph.iota(length.ceildiv(count.max(1)) + 1)
    held = x.take(positions.minimum(end - 1), axis)
    return trailed(positions < end, x.rank - 1 - axis).where(held, 0).sum(axis + 1)


def _over_bin_sizes(at: Site, y: Value, lengths: Sequence[Dim]) -> Value:
    sizes = at.graph.constant(1, "i64")
    for axis, length in enumerate(lengths, -len(lengths)):
        start, end = _bins(at, length, y.shape[axis])
        sizes = sizes * trailed(end - start, -1 - axis)
    return y / sizes.cast(y.dtype)


def adaptive_pool(rank: int, at: Site, x: Value, _shape: Any) -> Value:
    total = wide(x)
    for axis in range(-rank, 0):
        total = _sum_of_bins(at, total, axis, at.shape[axis])
    return _over_bin_sizes(at, total, x.shape[-rank:])


def adaptive_pool_backward(rank: int, at: Site, dy: Value, _x: Value) -> Value:
    total = _over_bin_sizes(at, wide(dy), at.shape[-rank:])
    for axis in range(-rank, 0):
        total = _sum_of_bins(at, total, axis, at.shape[axis])
    return total


for _rank in (2, 3):
    lowers(f"max_pool{_rank}d_with_indices")(functools.partial(max_pool, _rank))
    lowers(f"max_pool{_rank}d_with_indices_backward")(functools.partial(max_pool_backward, _rank))
    lowers(f"avg_pool{_rank}d")(functools.partial(average_pool, _rank))
    lowers(f"avg_pool{_rank}d_backward")(functools.partial(average_pool_backward, _rank))
    lowers(f"_adaptive_avg_pool{_rank}d")(functools.partial(adaptive_pool, _rank))
    lowers(f"_adaptive_avg_pool{_rank}d_backward")(functools.partial(adaptive_pool_backward, _rank))


# Paddings


def _edges(at: Site, amounts: Sequence[Any]) -> list[tuple[int, Dim, Dim]]:
    """Each padded axis, with what is added before and after it. A negative amount crops."""
    return [(-1 - i // 2, at.dim(amounts[i]), at.dim(amounts[i + 1])) for i in range(0, len(amounts), 2)]


def edge_pad(reflects: bool, at: Site, x: Value, amounts: Sequence[Any]) -> Value:
    for axis, before, _ in _edges(at, amounts):
        i, last = at.graph.iota(at.shape[axis]) - before, at.graph.constant(x.shape[axis] - 1, "i64")
        x = x.take(last - abs(last - abs(i)) if reflects else i.maximum(0).minimum(last), axis)
    return x


def edge_pad_backward(reflects: bool, at: Site, dy: Value, _x: Value, amounts: Sequence[Any]) -> Value:
    dy = wide(dy)
    for axis, before, after in _edges(at, amounts):
        length, front, back = at.shape[axis], before.max(0), after.max(0)
        dy = dy.pad(axis, front - before, back - after)
        head, tail = dy.narrow(axis, 0, front), dy.narrow(axis, front + length, back)
        if reflects:
            head = head.slice(axis, step=-1).pad(axis, 1, length - 1 - front)
            tail = tail.slice(axis, step=-1).pad(axis, length - 1 - back, 1)
        else:
            head = head.sum(axis, keep=True).pad(axis, 0, length - 1)
            tail = tail.sum(axis, keep=True).pad(axis, length - 1, 0)
        dy = dy.narrow(axis, front, length) + head + tail
    return dy


for _rank in (1, 2, 3):
    for _name, _reflects in ((f"reflection_pad{_rank}d", True), (f"replication_pad{_rank}d", False)):
        lowers(_name)(functools.partial(edge_pad, _reflects))
        lowers(f"{_name}_backward")(functools.partial(edge_pad_backward, _reflects))
