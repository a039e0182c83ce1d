"""What lies around a padded product, once the users of each value are known."""

from __future__ import annotations

import torch
from torch.fx import Graph, Node

from .editing import insert
from .updates import has_barrier

aten = torch.ops.aten


def _adds_only_columns(node: Node) -> bool:
    if node.target is not aten.constant_pad_nd.default:
        return False
    amounts = node.args[1]
    return all(type(each) is int for each in amounts) and len(amounts) > 1 and 0 < amounts[1] == sum(map(abs, amounts))


def sum_padded_rows(graph: Graph) -> None:
    """A bias's gradient sums the rows that are padded for the weight's. To sum the padded ones takes no other pass."""
    for total in () if has_barrier(graph) else graph.find_nodes(op="call_function", target=aten.sum.dim_IntList):
        x, axes, *rest = total.args
        pad, value = next(filter(_adds_only_columns, x.users), None), x.meta["val"]
        if (
            pad
            and x.op != "placeholder"
            and pad.all_input_nodes == [x]
            and axes == [0]
            and value.ndim == 2
            and type(value.shape[1]) is int
            and not total.kwargs
        ):
            x.append(pad)
            wide = insert(total, aten.sum.dim_IntList, pad, axes, *rest)
            part = insert(total, aten.slice.Tensor, wide, -1, 0, value.shape[1])
            copy = insert(total, aten.clone.default, part)
            copy.meta = total.meta
            total.replace_all_uses_with(copy)
            graph.erase_node(total)
