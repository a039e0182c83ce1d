"""Keeps attention on one of PyTorch's fused kernels. This works on Dynamo's graph, where the call is still whole.

Those kernels refuse a mask whose last stride is 0, and PyTorch then falls back to matrix products in f32. Hugging
Face's encoders make such a mask when they are traced without one. If it is of bools, it lets each query see every key
or none, and a query that sees none gives zeros. So it can be applied to the result instead.
"""

from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.functional import scaled_dot_product_attention

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def _attend_then_mask(attn_mask: Any, **others: Any) -> Any:
    """Contiguous, as the fallback's result is, since the rest of the graph was traced with those strides."""
    return torch.where(attn_mask[..., :1], scaled_dot_product_attention(**others), 0).contiguous()


def _masks_whole_queries(mask: Any) -> bool:
    if not isinstance(mask, torch.Tensor) or mask.dtype != torch.bool or not mask.ndim:
        return False
    return statically_known_true(mask.stride(-1) == 0) and statically_known_true(mask.size(-1) > 0)


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def move_masks(root: GraphModule) -> None:
    """Rewrites each such call, also inside a checkpoint or a branch."""
    for module in (each for each in root.modules() if isinstance(each, GraphModule)):
        for node in module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
            named = dict(zip(_PARAMETERS, node.args, strict=False), **node.kwargs)
            movable = _masks_whole_queries(_example(named.get("attn_mask"))) and not named.get("is_causal")
            if movable and is_contiguous_or_false(_example(node)):
                node.target, node.args, node.kwargs = _attend_then_mask, (), named
                module.recompile()
