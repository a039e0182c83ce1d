"""Writes a pool over a whole channels-last image as a mean and views. This works on Dynamo's graph.

PyTorch sets that result's strides by `as_strided_`, which reaches into storage, and whose gradient is a scatter.
"""

from typing import Any

import torch
from torch._prims_common import suggest_memory_format
from torch.fx import GraphModule
from torch.nn import functional


def _pool(pool: Any, axis_count: int, input: Any, output_size: Any) -> Any:
    sizes = output_size if isinstance(output_size, list | tuple) else [output_size] * axis_count
    is_whole = len(sizes) == axis_count == input.ndim - 2 and all(type(size) is int and size == 1 for size in sizes)
    if not is_whole or input.layout != torch.strided or suggest_memory_format(input) == torch.contiguous_format:
        return pool(input, output_size)
    mean = input.mean(list(range(2, input.ndim))).contiguous()
    return mean.view(mean.shape[0], *sizes, mean.shape[1]).movedim(-1, 1)


def _pool_2d(*arguments: Any, **named: Any) -> Any:
    return _pool(functional.adaptive_avg_pool2d, 2, *arguments, **named)


def _pool_3d(*arguments: Any, **named: Any) -> Any:
    return _pool(functional.adaptive_avg_pool3d, 3, *arguments, **named)


def pool_by_means(root: GraphModule) -> None:
    for module in (each for each in root.modules() if isinstance(each, GraphModule)):
        for pool, ours in ((functional.adaptive_avg_pool2d, _pool_2d), (functional.adaptive_avg_pool3d, _pool_3d)):
            for node in module.graph.find_nodes(op="call_function", target=pool):
                node.target = ours
                module.recompile()
