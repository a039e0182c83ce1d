"""Keeps attention on one of PyTorch's fused kernels. This works on Dynamo's graph, where the call is still whole.

Those kernels refuse a mask whose last stride is not 1, and PyTorch then falls back to matrix products in f32.

Hugging Face's encoders make one whose stride is 0, when they are traced without a mask. If it is of bools, it lets each
query see every key or none, and a query that sees none gives zeros. So it can be applied to the result instead. Any
other, such as a table of relative positions with its heads last, is copied, which fuses with what computes it.
"""

from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.functional import scaled_dot_product_attention

from .._sizes import hint

_PARAMETERS = ("query", "key", "value", "attn_mask", "dropout_p", "is_causal")


def _attend_then_mask(attn_mask: Any, **others: Any) -> Any:
    """Contiguous, as the fallback's result is, since the rest of the graph was traced with those strides."""
    return torch.where(attn_mask[..., :1], scaled_dot_product_attention(**others), 0).contiguous()


def _attend_with_dense_mask(attn_mask: Any, **others: Any) -> Any:
    return scaled_dot_product_attention(attn_mask=attn_mask.contiguous(), **others).contiguous()


def _is_strided_along_keys(mask: Any) -> bool:
    return isinstance(mask, torch.Tensor) and mask.ndim > 1 and hint(mask.stride(-1)) > 1 and hint(mask.size(-1)) > 1


def _masks_whole_queries(mask: Any) -> bool:
    if not isinstance(mask, torch.Tensor) or mask.dtype != torch.bool or not mask.ndim:
        return False
    return statically_known_true(mask.stride(-1) == 0) and statically_known_true(mask.size(-1) > 0)


def _example(argument: Any) -> Any:
    return argument.meta.get("example_value") if isinstance(argument, Node) else argument


def _replacement(named: dict[str, Any], result: Any, fallback_random: bool) -> Any:
    """A fused kernel's dropout draws other numbers than the fallback's."""
    mask = _example(named.get("attn_mask"))
    if named.get("is_causal") or mask is None or not is_contiguous_or_false(result):
        return None
    if _masks_whole_queries(mask):
        return _attend_then_mask
    is_half = result.dtype in (torch.float16, torch.bfloat16)
    if is_half and _is_strided_along_keys(mask) and not (fallback_random and named.get("dropout_p")):
        return _attend_with_dense_mask
    return None


def move_masks(root: GraphModule, fallback_random: bool) -> None:
    """Rewrites each such call, also inside a checkpoint or a branch."""
    for module in (each for each in root.modules() if isinstance(each, GraphModule)):
        for node in module.graph.find_nodes(op="call_function", target=scaled_dot_product_attention):
            named = dict(zip(_PARAMETERS, node.args, strict=False), **node.kwargs)
            if replacement := _replacement(named, _example(node), fallback_random):
                node.target, node.args, node.kwargs = replacement, (), named
                module.recompile()
