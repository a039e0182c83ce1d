"""The seeds of our random numbers. They are drawn on the device, so that each replay of a CUDA graph gets new ones."""

import operator
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.utils.checkpoint import CheckpointPolicy

from .._lowerings.site import LOWERINGS, Kind
from .._sizes import is_size
from .updates import has_barrier

aten = torch.ops.aten

SEEDS = (-(2**63), 2**63 - 1)
_LAST_CHECKPOINT = 2**31  # the partitioner saves what one checkpoint hands to a later one


def _seeds(graph: Graph) -> list[Node]:
    drawn = graph.find_nodes(op="call_function", target=aten.randint.low)
    return [node for node in drawn if any(user.target is torch.ops.dimfuse.random_bits.default for user in node.users)]


def save_only_seeds(joint: Graph) -> None:
    """Has the backward pass make again all that follows from seeds alone, element by element."""
    random = set(_seeds(joint))
    for node in random:
        node.meta["recompute"] = CheckpointPolicy.MUST_SAVE
    for node in joint.nodes:
        tensors = [each for each in node.all_input_nodes if not is_size(each.meta.get("val"))]
        is_cheap = node.target in LOWERINGS and LOWERINGS[node.target].kind is not Kind.REDUCTION
        if is_cheap and tensors and random.issuperset(tensors) and isinstance(node.meta.get("val"), torch.Tensor):
            random.add(node)
            node.meta |= {"recompute": CheckpointPolicy.MUST_RECOMPUTE, "ac_graph_id": _LAST_CHECKPOINT}


def draw_seeds(count: int, device: Any) -> tuple[Any, ...]:
    return torch.randint(*SEEDS, (count,), device=device).unbind()


def draw_together(graph: Graph) -> None:
    """One launch draws all that a device needs, unless there is a barrier to keep them apart."""
    if has_barrier(graph):
        return
    by_device: dict[Any, list[Node]] = {}
    for seed in _seeds(graph):
        by_device.setdefault(seed.meta["val"].device, []).append(seed)
    for device, seeds in by_device.items():
        with graph.inserting_before(min(seeds)):
            drawn = graph.call_function(draw_seeds, (len(seeds), device))
        for i, seed in enumerate(seeds):
            seed.target, seed.args, seed.kwargs = operator.getitem, (drawn, i), {}
