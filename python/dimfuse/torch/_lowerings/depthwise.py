"""A depthwise convolution with no stride, as an op of our own, so that only such convolutions are taken."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from ... import Value
from .site import Kind, Site, lowers, own_op


@own_op
def depthwise(x: torch.Tensor, weight: torch.Tensor, padding: Sequence[int]) -> torch.Tensor:
    """The result has its channels last."""
    result = functional.conv2d(x, weight, padding=tuple(padding), groups=len(weight))
    return result.contiguous(memory_format=torch.channels_last)


@lowers("dimfuse::depthwise", Kind.STEP)
def convolve(at: Site, x: Value, weight: Value, padding: Any) -> Value:
    return x.convolution(weight, padding=padding, groups=weight.shape[0].constant or 0)
