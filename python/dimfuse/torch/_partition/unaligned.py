"""A product whose rows have an odd length, and go to the caller as they are, as a language model's logits do.

To pad it would cost a copy of the whole result. But every eighth row is aligned alike, so each such set of rows is an
aligned product, from its first aligned column on. One more small product gives the columns at the two ends.
"""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional

from .._decompositions.products import ALIGNMENT, LEAST_SIDE
from .._lowerings.site import own_op
from .._sizes import hint, is_size
from .editing import insert, insert_like, replace
from .updates import aliases, has_barrier, may_alias

aten = torch.ops.aten

LEAST_ROWS = 384  # in each set. With fewer, to read the weight again costs more than to copy the result.
_BIAS_COLUMNS = 64  # a whole tile's depth


def _period(length: int) -> int:
    return ALIGNMENT // math.gcd(length, ALIGNMENT)


@own_op
def unaligned_product(a: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """As `linear`."""
    count, length = a.shape[0], weight.shape[0]
    period, turned = _period(length), weight.t()
    if count < LEAST_SIDE:
        return torch.mm(a, turned)
    if count < LEAST_ROWS * period:
        return torch.mm(a, functional.pad(weight, (0, 0, 0, -length % ALIGNMENT)).t())[:, :length].contiguous()
    result, width = a.new_empty(count, length), (length + 1) // ALIGNMENT * ALIGNMENT - ALIGNMENT
    for row in range(period):
        first = -row * length % ALIGNMENT
        part = result.as_strided((-((row - count) // period), width), (period * length, 1), row * length + first)
        torch.mm(a[row::period], turned.narrow(1, first, width), out=part)
    ends = functional.linear(a, torch.cat([weight[:ALIGNMENT], weight[-2 * ALIGNMENT :]]))
    result[:, :ALIGNMENT], result[:, -2 * ALIGNMENT :] = ends[:, :ALIGNMENT], ends[:, ALIGNMENT:]
    return result


unaligned_product.register_fake(lambda a, weight: a.new_empty(a.shape[0], weight.shape[0]))


def _with_bias_inside(before: Node, a: Node, weight: Node, bias: Node) -> tuple[Node, Node]:
    """PyTorch adds a bias to strided rows in another pass, so here it is one more term of each sum."""
    pad = aten.constant_pad_nd.default
    columns = insert(before, pad, insert(before, aten.unsqueeze.default, bias, 1), [0, _BIAS_COLUMNS - 1])
    return insert(before, pad, a, [0, _BIAS_COLUMNS], 1), insert(before, aten.cat.default, [weight, columns], 1)


def _unpadded(node: Any, amounts: list[int]) -> Node | None:
    is_pad = node.target is aten.constant_pad_nd.default and list(node.args[1]) == amounts and not any(node.args[2:])
    return node.args[0] if is_pad and not node.kwargs else None


def _operands(copy: Node) -> tuple[Node, Node, Node | None] | None:
    """Of the product that was padded, where this is the copy of its true columns."""
    part = copy.args[0]
    if part.target is not aten.slice.Tensor or len(part.users) > 1 or copy.meta["val"].ndim != 2:
        return None
    product, length = part.args[0], copy.meta["val"].shape[1]
    if product.target not in (aten.mm.default, aten.addmm.default) or len(product.users) > 1 or product.kwargs:
        return None
    if type(length) is not int or length < 2 * ALIGNMENT or part.args[1:] not in ((1, 0, length), (-1, 0, length)):
        return None
    *addends, a, b = product.args
    more = -length % ALIGNMENT
    weight = _unpadded(b.args[0], [0, 0, 0, more]) if b.target is aten.t.default else None
    bias = _unpadded(addends[0], [0, more]) if addends else None
    if not weight or (addends and (not bias or bias.meta["val"].ndim != 1)) or hint(a.meta["val"].stride(1)) != 1:
        return None
    fits = hint(weight.meta["val"].shape[0]) == length and hint(copy.meta["val"].stride(1)) == 1
    return (a, weight, bias) if fits and hint(a.meta["val"].shape[0]) >= LEAST_ROWS * _period(length) else None


def write_unaligned_results(graph: Graph) -> None:
    for copy in () if has_barrier(graph) else graph.find_nodes(op="call_function", target=aten.clone.default):
        operands = _operands(copy)
        if operands and all(
            may_alias(user) or is_size(user.meta.get("val")) for each in aliases(copy) for user in each.users
        ):
            a, weight, bias = operands
            a, weight = _with_bias_inside(copy, a, weight, bias) if bias else (a, weight)
            replace(copy, insert_like(copy, copy.meta["val"], torch.ops.dimfuse.unaligned_product.default, a, weight))
