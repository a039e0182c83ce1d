"""Takes the depthwise convolutions on which our kernel beats cuDNN's, and the gradients of their inputs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import Graph, Node

from .._sizes import expression, hint
from .editing import erase_unused, insert, insert_like, replace
from .first_layers import pair
from .updates import has_barrier

aten = torch.ops.aten

LEAST_SIDE = 5  # of the window. At 3, cuDNN is as fast.
_CHANNELS = 4  # that a thread of the kernel takes
_DEPTHWISE = torch.ops.dimfuse.depthwise.default


def _suits(result: Any, weight: Any, settings: Sequence[Any]) -> bool:
    stride, padding, dilation, transposed, _, groups = settings
    if result.ndim != 4 or result.dtype not in (torch.float16, torch.bfloat16) or hint(result.stride(1)) != 1:
        return False
    if not all(type(each) is int for each in (*stride, *padding, *dilation, groups)) or transposed:
        return False
    if not all(expression(each).is_Integer for each in weight.shape) or {*stride, *dilation} != {1}:
        return False
    filters, channels, *size = map(hint, weight.shape)
    fits = all(max(LEAST_SIDE - 1, each) < side for each, side in zip(pair(padding), size, strict=True))
    return fits and (filters, channels) == (groups, 1) and groups % _CHANNELS == 0


def _forward(node: Node) -> None:
    (x, weight, bias), settings = node.args[:3], node.args[3:]
    if bias is None and _suits(node.meta["val"], weight.meta["val"], settings):
        replace(node, insert_like(node, node.meta["val"], _DEPTHWISE, x, weight, pair(settings[1])))


def _backward(node: Node) -> None:
    """The input's gradient is a convolution too, by the mirrored weight."""
    dy, weight, settings, wanted = node.args[0], node.args[2], node.args[4:-1], node.args[-1]
    if not wanted[0] or not _suits(node.meta["val"][0], weight.meta["val"], settings):
        return
    size = map(hint, weight.meta["val"].shape[2:])
    padding = [side - 1 - each for side, each in zip(size, pair(settings[1]), strict=True)]
    node.update_arg(len(node.args) - 1, [False, *wanted[1:]])
    node.meta["val"] = (None, *node.meta["val"][1:])
    for user in [user for user in node.users if user.args[1] == 0]:
        mirrored = insert(node, aten.flip.default, weight, [2, 3])
        replace(user, insert_like(node, user.meta["val"], _DEPTHWISE, dy, mirrored, padding))
    erase_unused(node)


def take_depthwise(graph: Graph, device: Any) -> None:
    """The library leaves an unaligned one to cuDNN 9, and so refuses to go without that."""
    if has_barrier(graph):
        return
    for op, take in ((aten.convolution.default, _forward), (aten.convolution_backward.default, _backward)):
        for node in graph.find_nodes(op="call_function", target=op):
            is_ours = node.args[0].meta["val"].device == device
            if is_ours and (device.type != "cuda" or (torch.backends.cudnn.version() or 0) // 10000 == 9):
                take(node)
