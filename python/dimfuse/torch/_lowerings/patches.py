"""An op of our own that lays the pixels under each place of a window side by side, as that place's channels."""

from collections.abc import Sequence
from typing import Any

import torch
from torch.nn import functional

from ... import Value
from .site import Site, lowers, own_op


def _empty(x: Any, channels: int, size: Sequence[int], stride: Sequence[int], padding: Sequence[int]) -> Any:
    places = [(x.shape[2 + i] + 2 * padding[i] - size[i]) // stride[i] + 1 for i in range(2)]
    return torch.empty_permuted((x.shape[0], channels, *places), (0, 2, 3, 1), dtype=x.dtype, device=x.device)


@own_op
def patches(
    x: torch.Tensor, channels: int, size: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> torch.Tensor:
    """The channels are last. They count a window's rows, its columns and then x's channels, and zeros fill the rest."""
    padded = functional.pad(x, (padding[1], padding[1], padding[0], padding[0]))
    held = padded.unfold(2, size[0], stride[0]).unfold(3, size[1], stride[1]).permute(0, 4, 5, 1, 2, 3).flatten(1, 3)
    held = functional.pad(held, (0, 0, 0, 0, 0, channels - held.shape[1]))
    return _empty(x, channels, size, stride, padding).copy_(held)


patches.register_fake(_empty)


@lowers("dimfuse::patches")
def gather_patches(at: Site, x: Value, _channels: int, size: Any, stride: Any, padding: Any) -> Value:
    """A row of a window is one run of the image's row, where that has its channels last."""
    (batch, channels, height, width), (_, length, rows, columns) = x.shape, at.shape
    step = channels.constant or 0
    lines = x.transpose([0, 2, 3, 1]).reshape([batch, height, width * step])
    lines = lines.pad(2, padding[1] * step, padding[1] * step).pad(1, padding[0], padding[0])
    held = lines.window(2, size[1] * step, stride[1] * step).window(1, size[0], stride[0]).transpose([0, 1, 3, 2, 4])
    count = size[0] * size[1] * step
    return held.reshape([batch, rows, columns, count]).pad(3, 0, length - count).transpose([0, 3, 1, 2])
