"""Lowerings of the ops that lay out each place of a sliding window, and of those that sum the places back."""

import itertools
from collections.abc import Sequence
from typing import Any

from ... import Dim, Value
from .._sizes import Refused
from .site import Kind, Site, at_least_vector, lowers, trailed, wide
from .windows import MOST_TAPS, Window, holders_along, inner_axes, offsets_within, read_windows, slide

# Tensor.unfold, which puts the window's elements last


def _unfolding(size: Any, step: Any) -> Window:
    if not isinstance(size, int) or not isinstance(step, int) or not size:
        raise Refused("a window is empty, or symbolic")
    return Window(size, step)


@lowers("unfold", Kind.VIEW)
def unfold(at: Site, x: Value, axis: int, size: Any, step: Any) -> Value:
    x, window = at_least_vector(x), _unfolding(size, step)
    inner = axis % x.rank + 1
    order = [*range(inner), *range(inner + 1, x.rank + 1), inner]
    return x.window(axis, window.size, window.stride).transpose(order).reshape(at.shape)


@lowers("unfold_backward")
def unfold_backward(at: Site, dy: Value, _shape: Any, axis: int, size: Any, step: Any) -> Value:
    """With the places and their elements last, each holder is read at the element's offset within it."""
    if not at.shape:
        return dy.reshape([])
    window, axis = _unfolding(size, step), axis % len(at.shape)
    length, others = at.shape[axis], [each for each in range(len(at.shape)) if each != axis]
    held = holders_along(wide(dy).transpose([*others, axis, dy.rank - 1]), len(others), window, length, 0)
    offsets = offsets_within(at, window, length)
    indices = trailed(offsets.minimum(window.size - 1), 1).broadcast([*held.shape[:-1], 1])
    total = (offsets < window.size).where(held.gather(indices, -1).reshape(held.shape[:-1]), 0).sum(-1)
    return total.transpose([*range(axis), len(others), *range(axis, len(others))])


# functional.unfold and fold. An image's channels count a window's rows and columns too, and its places are one axis.


@lowers("im2col")
def unfold_image(at: Site, x: Value, size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    held = slide(at, x, read_windows(2, size, stride, padding, dilation, False), 0)
    first = x.rank - 2
    return held.transpose([*range(first), first + 1, first + 3, first, first + 2]).reshape(at.shape)


def _spread(plane: Value, axis: int, window: Window, tap: int, length: Dim) -> Value:
    """The axis of places becomes the image's, with zeros where this tap does not fall."""
    before, places, after = plane.shape[:axis], plane.shape[axis], plane.shape[axis + 1 :]
    start, reach = tap * window.dilation, places * window.stride
    if window.stride > 1:
        plane = plane.reshape([*before, places, 1, *after]).pad(axis + 1, 0, window.stride - 1)
        plane = plane.reshape([*before, reach, *after])
    return plane.pad(axis, start, (length + window.padding - start - reach).max(0)).narrow(axis, window.padding, length)


def _sum_of_planes(at: Site, x: Value, windows: Sequence[Window]) -> Value:
    """One for each tap, written out."""
    *batch, height, width = at.shape
    axis, shape = len(batch), [*batch, windows[0].places(height), windows[1].places(width)]
    x = x.reshape([*batch, windows[0].size * windows[1].size, x.shape[-1]])
    planes = []
    for number, (i, j) in enumerate(itertools.product(range(windows[0].size), range(windows[1].size))):
        plane = _spread(x.narrow(axis, number, 1).reshape(shape), axis, windows[0], i, height)
        planes.append(_spread(plane, axis + 1, windows[1], j, width))
    return sum(planes[1:], planes[0])


def _sources(at: Site, window: Window, length: Dim) -> tuple[Value, Value, Value]:
    """For each element of an axis, the taps and places that may fall on it, and whether each does."""
    places, few_taps = window.places(length), window.size <= window.depth
    offsets = at.graph.iota(window.size) * window.dilation if few_taps else offsets_within(at, window, length)
    position = trailed(at.graph.iota(length) + window.padding, 1)
    tap, place = offsets // window.dilation, (position - offsets).maximum(0) // window.stride
    falls = (offsets <= position) & (place * window.stride + tap * window.dilation == position)
    return tap.minimum(window.size - 1), place.minimum(places - 1), falls & (tap < window.size) & (place < places)


def _sum_of_sources(at: Site, x: Value, windows: Sequence[Window]) -> Value:
    *batch, height, width = at.shape
    row_tap, row, row_falls = (trailed(each, 2) for each in _sources(at, windows[0], height))
    column_tap, column, column_falls = _sources(at, windows[1], width)
    indices = (row_tap * windows[1].size + column_tap) * x.shape[-1] + row * windows[1].places(width) + column
    held = x.reshape([*batch, windows[0].size * windows[1].size * x.shape[-1]]).take(indices, -1)
    return (row_falls & column_falls).where(wide(held), 0).sum(inner_axes(windows))


@lowers("col2im")
def fold_image(at: Site, x: Value, _shape: Any, size: Any, dilation: Any, padding: Any, stride: Any) -> Value:
    windows = read_windows(2, size, stride, padding, dilation, False)
    if windows[0].size * windows[1].size <= MOST_TAPS:
        return _sum_of_planes(at, wide(x), windows)
    return _sum_of_sources(at, x, windows)
