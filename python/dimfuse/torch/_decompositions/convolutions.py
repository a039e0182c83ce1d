"""Takes the bias out of a convolution and of its gradient, where PyTorch would spend a kernel on it alone."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

aten = torch.ops.aten


def convolution(x: Any, weight: Any, bias: Any, *settings: Any) -> Any:
    if bias is None or bias.dtype != x.dtype or bias.ndim != 1:
        return NotImplemented
    return aten.convolution.default(x, weight, None, *settings) + bias.view(-1, *[1] * (x.ndim - 2))


def convolution_backward(dy: Any, x: Any, weight: Any, _bias_shape: Any, *settings: Any) -> Any:
    wanted: Sequence[bool] = settings[-1]
    if not wanted[2]:
        return NotImplemented
    gradients = aten.convolution_backward.default(dy, x, weight, None, *settings[:-1], [*wanted[:2], False])
    return gradients[0], gradients[1], dy.sum([0, *range(2, dy.ndim)])


TABLE: dict[Any, Callable[..., Any]] = {
    aten.convolution.default: convolution,
    aten.convolution_backward.default: convolution_backward,
}
