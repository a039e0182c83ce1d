"""Splits a joint graph into its forward and backward passes, which decides what is saved between them."""

from __future__ import annotations

from typing import Any

from torch._functorch import partitioners
from torch.fx import Graph, GraphModule

from .seeds import save_only_seeds
from .updates import aliased_inputs, cloned, updates_of


def _save_old_values(forward: Graph, backward: Graph, result_count: int) -> None:
    """The partitioner may choose to compute again from an input that the forward pass then updates."""
    updates, aliased = updates_of(forward), aliased_inputs(forward)
    updated_later = {update.args[0].name for update in updates_of(backward)}
    written = {update.args[0] for update in updates if update.args[0].name not in updated_later}
    output = forward.output_node()
    results, saved = output.args[0][:result_count], output.args[0][result_count:]
    output.args = ((*results, *(cloned(each, output) if aliased[each] & written else each for each in saved)),)


def split(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **more: Any) -> tuple[GraphModule, GraphModule]:
    save_only_seeds(joint.graph)
    forward, backward = partitioners.min_cut_rematerialization_partition(
        joint, inputs, num_fwd_outputs=num_fwd_outputs, **more
    )
    _save_old_values(forward.graph, backward.graph, num_fwd_outputs)
    return forward, backward
