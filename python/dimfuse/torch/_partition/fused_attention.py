"""Takes PyTorch's fused attention where our chains are the faster: on sm_90, in half precision, with no gradient."""

from __future__ import annotations

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .._lowerings.site import LOWERINGS, Kind
from .._sizes import hint, is_size
from .editing import named_arguments
from .updates import has_barrier

aten = torch.ops.aten

_FLASH = aten._scaled_dot_product_flash_attention.default
_KERNELS = (
    _FLASH,
    aten._scaled_dot_product_flash_attention_for_cpu.default,
    aten._scaled_dot_product_efficient_attention.default,
    aten._scaled_dot_product_cudnn_attention.default,
)
_MOST_WIDTH, _MOST_MASK_NODES = 128, 48


def take_fused_attention(graph: Graph, device: Any) -> None:
    if device.type == "cuda" and torch.cuda.get_device_capability(device) != (9, 0):
        return
    calls = [] if has_barrier(graph) else [node for node in graph.nodes if node.target in _KERNELS]
    for node in calls:
        named = named_arguments(node)
        results = [user for user in node.users if user.users]
        if len(results) != 1 or results[0].target is not operator.getitem or results[0].args[1]:
            continue
        query, key, value = (named[name].meta["val"] for name in ("query", "key", "value"))
        result, is_causal = results[0].meta["val"], named.get("is_causal", False)
        suits = query.device == device and query.dtype in (torch.float16, torch.bfloat16) and query.ndim == 4
        if not suits or named.get("dropout_p") or any(_is_odd(each.shape[-1]) for each in (query, value)):
            continue
        if is_causal and node.target is _FLASH and not statically_known_true(query.shape[2] == key.shape[2]):
            continue  # this kernel aligns the last query with the last key
        order = _dense_order(result)
        if order is None:
            continue
        with graph.inserting_before(node):
            bias = _own_mask(graph, named.get("attn_bias") or named.get("attn_mask"))
            arguments = (named["query"], named["key"], named["value"], bias, is_causal, named.get("scale"), order)
            taken = graph.call_function(torch.ops.dimfuse.attention.default, arguments)
        taken.meta = node.meta | {"val": result}
        results[0].replace_all_uses_with(taken)
        for each in (*node.users, node):
            graph.erase_node(each)
    if calls:
        graph.eliminate_dead_code()


def _is_odd(width: Any) -> bool:
    return hint(width) > _MOST_WIDTH or hint(width) % 8 != 0


def _dense_order(result: torch.Tensor) -> list[int] | None:
    """Its axes from the outermost in memory, where it has no gaps."""
    order = sorted(range(result.ndim), key=lambda axis: -hint(result.stride(axis)))
    step = 1
    for axis in reversed(order):
        if hint(result.shape[axis]) != 1 and hint(result.stride(axis)) != step:
            return None
        step *= hint(result.shape[axis])
    return order


def _own_mask(graph: Graph, mask: Node | None) -> Node | None:
    """A copy of the ops that make it from positions and integers, so that each layer's chain sees what it hides."""
    cone = [mask] if mask else []
    for node in cone:
        if node.op == "placeholder":
            is_cheap = not node.meta["val"].is_floating_point()
        else:
            is_cheap = node.target in LOWERINGS and LOWERINGS[node.target].kind in (Kind.VIEW, Kind.FILL, Kind.MAP)
        if not is_cheap or len(cone) > _MOST_MASK_NODES:
            return mask
        cone += [each for each in node.all_input_nodes if each not in cone and not is_size(each.meta.get("val"))]
    copies: dict[Node | None, Node] = {}
    for node in sorted(cone):
        copies[node] = node if node.op == "placeholder" else graph.node_copy(node, lambda each: copies.get(each, each))
    return copies.get(mask)
