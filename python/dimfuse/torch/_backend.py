"""From the graph that Dynamo traces to a callable: simplify, partition, compile each region, write the program."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import re
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule, Node

from .. import ArgumentError
from .._executable import device_name
from ._decompositions import decompositions
from ._partition.attention import move_masks
from ._partition.causal import mark_causal_attention
from ._partition.counters import stack_counters
from ._partition.depthwise import take_depthwise
from ._partition.first_layers import widen_first_layers
from ._partition.fused_attention import take_fused_attention
from ._partition.interpolation import keep_interpolations_whole
from ._partition.layouts import keep_channels_last
from ._partition.nodes import Nodes, layouts_of
from ._partition.padding import sum_padded_rows
from ._partition.pools import pool_by_means
from ._partition.saving import split
from ._partition.schedule import Region, Schedule
from ._partition.seeds import draw_together
from ._partition.siblings import join_siblings
from ._partition.simplify import simplify
from ._partition.unaligned import write_unaligned_results
from ._partition.updates import has_effect, separate_sources
from ._report import Fused, GraphReport, Left, Report
from ._run import replay
from ._run.arrivals import guard_backward, guard_forward
from ._run.program import Program
from ._run.region import Compiled, RefusedNodes, compile_region, prepare_together, signature
from ._run.reuse import reuses
from ._shortcuts import record_only_used_sizes
from ._sizes import Sizes
from ._tracing import eager_strides

_MOST_REPORTS = 256
_MODES = {"default": False, "max-autotune-no-cudagraphs": False, "reduce-overhead": True, "max-autotune": True}
_CPU_DEVICES = {None: None, "reference": "cpu", "emulator": "cuda"}

_reports: deque[GraphReport] = deque(maxlen=_MOST_REPORTS)


def report() -> Report:
    """What was fused, what was left to PyTorch and why, for each graph compiled since `torch.compiler.reset()`."""
    return Report(tuple(_reports))


class Backend:
    __name__ = "dimfuse"

    def __call__(
        self,
        module: GraphModule,
        example_inputs: Sequence[Any],
        mode: str = "default",
        options: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> Callable[..., Any]:
        """The option "fallback_random" leaves random numbers to PyTorch, so that they are eager's.

        The option "cpu" is for tests: "reference" or "emulator" runs CPU tensors there, not in PyTorch.

        torch.compile may pass on its `name`, which only labels PyTorch's own logs.
        """
        others = dict(options or {})
        cpu, fallback_random = others.pop("cpu", None), others.pop("fallback_random", False)
        if others or cpu not in _CPU_DEVICES or not isinstance(fallback_random, bool):
            raise ArgumentError(
                'dimfuse takes the options "fallback_random", as a bool, and "cpu", as "reference" or "emulator"; '
                f"it got {options}"
            )
        if mode not in _MODES:
            raise ArgumentError(f'dimfuse has no mode {mode!r}: use "default" or "reduce-overhead"')
        if cpu == "emulator" and "emulat" not in device_name("cuda").lower():
            raise ArgumentError(f"the CUDA device is {device_name('cuda')}, not the emulator of tests/emulator")
        move_masks(module, fallback_random)
        keep_interpolations_whole(module)
        pool_by_means(module)
        record_only_used_sizes(module)
        fake_mode = torch._guards.detect_fake_mode(example_inputs)
        learns = torch.is_grad_enabled() and any(
            torch.is_tensor(each) and each.requires_grad for each in example_inputs
        )
        settings = compilers(_CPU_DEVICES[cpu], _MODES[mode], fallback_random, learns)
        with eager_strides(fake_mode) if fake_mode else contextlib.nullcontext():
            compiled = aot_autograd(**settings)(module, example_inputs)
        return guard_forward(compiled, module, example_inputs)

    def reset(self) -> None:
        """torch.compiler.reset calls this."""
        _reports.clear()


def compilers(
    cpu_device: str | None, record: bool, fallback_random: bool = False, learns: bool = False
) -> dict[str, Any]:
    """The arguments for AOTAutograd."""
    compiler = functools.partial(_compile, cpu_device=cpu_device, record=record)
    return {
        "inference_compiler": functools.partial(compiler, "inference"),
        "fw_compiler": functools.partial(compiler, "forward"),
        "bw_compiler": functools.partial(compiler, "backward"),
        "partition_fn": split,
        "decompositions": decompositions("cpu" if cpu_device else "cuda", fallback_random, learns),
        "keep_inference_input_mutations": True,
    }


def _compile(kind: str, module: GraphModule, _inputs: Sequence[Any], cpu_device: str | None, record: bool) -> Any:
    graph = module.graph
    _donate_nothing()
    simplify(graph)
    sum_padded_rows(graph)
    write_unaligned_results(graph)
    if kind == "inference":
        keep_channels_last(graph)
    draw_together(graph)
    separate_sources(graph)
    placeholders = graph.find_nodes(op="placeholder")
    gpus = (layout.device for node in graph.nodes for layout in layouts_of(node) if layout.device.type == "cuda")
    device = torch.device("cpu") if cpu_device else next(gpus, torch.device("meta"))
    widen_first_layers(graph, device)
    take_depthwise(graph, device)
    take_fused_attention(graph, device)
    if kind == "inference":
        mark_causal_attention(graph)
        join_siblings(graph, device)
    stack_counters(graph, device)
    sizes = Sizes(placeholders, (layout for node in graph.nodes for layout in layouts_of(node)))
    refused: dict[Node, str] = {}
    by_signature: dict[Any, Compiled] = {}
    staged: set[Node] = set()
    while True:  # a node that turns out to have no lowering goes to PyTorch, which changes the regions
        nodes = Nodes(graph, sizes, device, refused)
        schedule = Schedule(nodes, staged)
        compiled, more = _compile_regions(schedule, nodes, cpu_device or str(device), by_signature)
        hazards = _hazards(compiled)
        if not more and not hazards:
            break
        refused |= more
        staged |= hazards
    prepare_together(compiled.values())
    program = Program(
        module,
        nodes,
        schedule,
        compiled,
        reuses(schedule, nodes, compiled, saved_too=kind == "backward" and not record),
    )
    obstacle = replay.obstacle(nodes) if record else None
    fused = tuple(Fused(_op_names(region.nodes), each.plan) for region, each in compiled.items())
    left = tuple(Left(_op_name(node), reason, _users_line(node)) for node, reason in nodes.left.items())
    _reports.append(GraphReport(kind, fused, left, program.source, obstacle))
    function: Any = (
        replay.Replay(program.function, placeholders, nodes) if record and not obstacle else program.function
    )
    if kind == "backward":
        function = guard_backward(function, module)
    function._boxed_call = True  # on the instance, whose attributes Dynamo copies to its wrapper
    return function


def _donate_nothing() -> None:
    """AOTAutograd refuses `retain_graph` if a backward pass may write over what was saved. Ours looks at each call."""
    context = torch._guards.TracingContext.try_get()
    if context and context.fw_metadata:
        context.fw_metadata.bw_donated_idxs = []


def _compile_regions(
    schedule: Schedule, nodes: Nodes, device: str, by_signature: dict[Any, Compiled]
) -> tuple[dict[Region, Compiled], dict[Node, str]]:
    compiled: dict[Region, Compiled] = {}
    refused: dict[Node, str] = {}
    for region in schedule.steps:
        if not isinstance(region, Region):
            continue
        key = signature(region, nodes)
        try:
            if key not in by_signature:
                by_signature[key] = compile_region(region, nodes, device)
            compiled[region] = by_signature[key]
        except RefusedNodes as refusal:
            refused |= refusal.reasons
    return compiled, refused


def _hazards(compiled: Mapping[Region, Compiled]) -> set[Node]:
    """The updates whose kernels would read an old value once the new one is written."""
    return {
        node
        for region, each in compiled.items()
        for node in filter(has_effect, region.outputs)
        if not each.may_reuse(region, node, node.args[0])
    }


def _op_name(node: Node) -> str:
    return getattr(node.target, "overloadpacket", node.target).__name__


def _users_line(node: Node) -> str | None:
    frames = re.findall(r'File "(.*)", line (\d+)', node.stack_trace or "")
    outside = [frame for frame in frames if not frame[0].startswith(os.path.dirname(torch.__file__) + os.sep)]
    return ":".join(outside[-1]) if outside else None


def _op_names(nodes: Sequence[Node]) -> tuple[str, ...]:
    return tuple(_op_name(node) for node in nodes if node.target is not operator.getitem)
