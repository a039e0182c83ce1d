"""Splits a joint graph into its forward and backward passes, which decides what is saved between them."""

from __future__ import annotations

import dataclasses
from typing import Any
from unittest import mock

from torch._functorch import partitioners
from torch._functorch.compile_utils import fx_graph_cse
from torch.fx import Graph, GraphModule

from .._lowerings.site import LOWERINGS, Kind
from .causal import mark_causal_attention
from .layouts import has_channels_last, keep_channels_last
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


def _costs() -> Any:
    """PyTorch lists only what Inductor takes. Our ops fuse, and a map is cheap to repeat."""
    known = partitioners.get_default_op_list()
    kinds = {
        op.overloadpacket: lowering.kind
        for op, lowering in LOWERINGS.items()
        if not op._schema.is_mutable and lowering.kind is not Kind.STEP
    }
    cheap = [op for op, kind in kinds.items() if kind is not Kind.REDUCTION and "pool" not in op.__name__]
    return dataclasses.replace(
        known,
        fusible_ops=known.fusible_ops.union(kinds),
        recomputable_ops=known.recomputable_ops.union(cheap),
        view_ops=known.view_ops.union(op for op, kind in kinds.items() if kind is Kind.VIEW),
    )


def split(joint: GraphModule, inputs: Any, *, num_fwd_outputs: int, **more: Any) -> tuple[GraphModule, GraphModule]:
    save_only_seeds(joint.graph)
    mark_causal_attention(joint.graph)
    if has_channels_last(joint.graph):
        joint.graph.eliminate_dead_code()
        joint.graph = fx_graph_cse(joint.graph)  # or the partitioner's own would give a marked node other users
        keep_channels_last(joint.graph)
    with mock.patch.object(partitioners, "get_default_op_list", return_value=_costs()):
        forward, backward = partitioners.min_cut_rematerialization_partition(
            joint, inputs, num_fwd_outputs=num_fwd_outputs, **more
        )
    _save_old_values(forward.graph, backward.graph, num_fwd_outputs)
    return forward, backward
