"""Ops that would have the backward pass keep a large tensor, in parts between which a smaller one can be saved."""

from collections.abc import Callable
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._lowerings.max_pool import max_pool_backward, max_pool_offsets
from .._lowerings.windows import read_windows

aten = torch.ops.aten

_MOST_OFFSETS = 256  # that a byte tells apart


def log_softmax(x: Any, axis: int, to_float: bool) -> Any:
    """The operand, perhaps in half precision, and two numbers for each row."""
    if not x.is_floating_point() or not x.ndim or not statically_known_true(x.size(axis) > 0):
        return NotImplemented
    wide = x.to(torch.promote_types(x.dtype, torch.float32))
    shifted = wide - wide.amax(axis, keepdim=True)
    result = shifted - shifted.exp().sum(axis, keepdim=True).log()
    return (result if to_float else result.to(x.dtype)).contiguous()


def relu_backward(dy: Any, x: Any, threshold: Any) -> Any:
    """A bool for each element."""
    if not isinstance(threshold, int | float) or threshold != 0 or dy.dtype != x.dtype:
        return NotImplemented
    return torch.where(x <= 0, 0, dy)


def pool_backward(
    dy: Any, x: Any, size: Any, stride: Any, padding: Any, dilation: Any, ceil: bool, indices: Any
) -> Any:
    """A byte for each result, in place of the whole operand and an i64."""
    windows = read_windows(2, size, stride, padding, dilation, ceil)
    if any(each.dilation != 1 for each in windows) or windows[0].size * windows[1].size > _MOST_OFFSETS:
        return NotImplemented
    settings = [[getattr(each, name) for each in windows] for name in ("size", "stride", "padding")]
    channels_last = suggest_memory_format(x) == torch.channels_last
    offsets = max_pool_offsets(indices, x.shape[-1], *settings)
    return max_pool_backward(dy, offsets, x.shape, *settings, ceil, channels_last)


TABLE: dict[Any, Callable[..., Any]] = {
    aten._log_softmax.default: log_softmax,
    aten.threshold_backward.default: relu_backward,
    aten.max_pool2d_with_indices_backward.default: pool_backward,
}
