"""Gives a convolution of very few channels, such as an image's three, many: cuDNN is several times slower on few.

The pixels under each place of the window are laid side by side, as channels. Where that would copy each pixel too
often, only a row of the window is, and the convolution still goes down its columns.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.fx import Graph, Node

from .._sizes import expression, hint
from .editing import erase_unused, insert, insert_like, replace
from .updates import has_barrier

aten = torch.ops.aten

MOST_CHANNELS = 4
LEAST_WORK = 2**28  # multiplications, at the traced sizes
MOST_PATCH = 64  # elements of a whole window, where its places overlap
CHANNEL_STEP = 16  # the depth of one instruction of the tensor cores

_CHANNELS_LAST = (0, 2, 3, 1)


def pair(setting: Sequence[Any]) -> list[Any]:
    return list(setting) * 2 if len(setting) == 1 else list(setting)


def _suits(x: Any, weight: Any, y: Any, settings: Sequence[Any]) -> bool:
    stride, padding, dilation, transposed, _, groups = settings
    if x.ndim != 4 or x.dtype not in (torch.float16, torch.bfloat16) or transposed or groups != 1:
        return False
    are_numbers = all(type(each) is int for each in (*stride, *padding))
    if not are_numbers or set(dilation) != {1} or not all(expression(each).is_Integer for each in weight.shape):
        return False
    work = math.prod(map(hint, (*y.shape, *weight.shape[1:])))
    return expression(x.shape[1]).is_Integer and hint(x.shape[1]) <= MOST_CHANNELS and work >= LEAST_WORK


def _widened(node: Node, x: Node, weight: Node, settings: Sequence[Any]) -> tuple[Node, Node, tuple[Any, ...]]:
    """The operands and the settings, once the taps are in the channels."""
    stride, padding = pair(settings[0]), pair(settings[1])
    _, channels, *size = map(hint, weight.meta["val"].shape)
    left = [1, 1], [0, 0]
    if size[0] > stride[0] and channels * math.prod(size) > MOST_PATCH:
        left = [stride[0], 1], [padding[0], 0]
        size[0], stride[0], padding[0] = 1, 1, 0
    length = -(-channels * math.prod(size) // CHANNEL_STEP) * CHANNEL_STEP
    return (
        insert(node, torch.ops.dimfuse.patches.default, x, length, size, stride, padding),
        insert(node, torch.ops.dimfuse.patches.default, weight, length, size, [1, 1], [0, 0]),
        (*left, [1, 1], False, [0, 0], 1),
    )


def _with_channels_last(like: Any) -> Any:
    with like.fake_mode:
        return torch.empty_permuted(like.shape, _CHANNELS_LAST, dtype=like.dtype, device=like.device)


def _replace_by_copy(old: Node, new: Node) -> None:
    order = suggest_memory_format(old.meta["val"])
    replace(old, insert_like(old, old.meta["val"], aten.clone.default, new, memory_format=order))


def _forward(node: Node) -> None:
    (x, weight, bias), settings, y = node.args[:3], node.args[3:], node.meta["val"]
    if not _suits(x.meta["val"], weight.meta["val"], y, settings):
        return
    x, weight, settings = _widened(node, x, weight, settings)
    if hint(y.stride(1)) == 1:
        node.args = (x, weight, bias, *settings)
    else:
        _replace_by_copy(node, insert_like(node, _with_channels_last(y), node.target, x, weight, bias, *settings))


def _backward(node: Node) -> None:
    """Of the weight alone. An image seldom has a gradient."""
    (dy, x, weight), settings, wanted = node.args[:3], node.args[4:-1], node.args[-1]
    if list(wanted) != [False, True, False] or not _suits(x.meta["val"], weight.meta["val"], dy.meta["val"], settings):
        return
    filters, channels, *kernel = map(hint, weight.meta["val"].shape)
    x, weight, settings = _widened(node, x, weight, settings)
    traced = weight.meta["val"]
    gradients = insert_like(node, (None, traced, None), node.target, dy, x, weight, None, *settings, wanted)
    found = insert_like(node, traced, operator.getitem, gradients, 1)
    found = insert(node, aten.permute.default, found, _CHANNELS_LAST)
    found = insert(node, aten.slice.Tensor, found, 3, 0, channels * math.prod(kernel) // traced.shape[2])
    found = insert(node, aten.view.default, found, [filters, *kernel, channels])
    found = insert(node, aten.permute.default, found, (0, 3, 1, 2))
    for user in list(node.users):
        if user.args[1] == 1:
            _replace_by_copy(user, found)
        else:
            user.update_arg(0, gradients)
    erase_unused(node)


def widen_first_layers(graph: Graph, device: Any) -> None:
    for op, widen in ((aten.convolution.default, _forward), (aten.convolution_backward.default, _backward)):
        for node in () if has_barrier(graph) else graph.find_nodes(op="call_function", target=op):
            if node.args[0].meta["val"].device == device:
                widen(node)
