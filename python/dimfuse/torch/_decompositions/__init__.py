"""Ops that are rewritten into others as they are traced, and so before the backward pass is split from the forward."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import convolutions, lists, products, random, saving


def decompositions(device_type: str, fallback_random: bool, learns: bool) -> dict[Any, Callable[..., Any]]:
    """The table for AOTAutograd. An op on another kind of device stays whole, as does one that gives NotImplemented."""

    def if_ours(decompose: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        tensors = [each for each in pytree.tree_leaves(arguments) if isinstance(each, torch.Tensor)]
        device = named.get("device") or (tensors[0].device if tensors else torch.device("cpu"))
        plain = all(each.layout == torch.strided and not each.is_complex() for each in tensors)
        return decompose(*arguments, **named) if plain and device.type == device_type else NotImplemented

    table = convolutions.TABLE | lists.TABLE | products.table(learns) | saving.TABLE
    table |= {} if fallback_random else random.TABLE
    return {op: functools.partial(if_ours, decompose) for op, decompose in table.items()}
