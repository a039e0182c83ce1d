"""mode="reduce-overhead": a CUDA graph for each set of sizes that recurs.

The first call at some sizes runs plainly, and the second is recorded. An input that has kept its address, as a
parameter does, is used in place; the others are copied in, and back if they are updated. Results are copied out, so
they are the caller's to keep, and all recordings of one function share their memory.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._C._dynamo import guards
from torch.fx import Node

from .._lowerings.site import LOWERINGS
from .._partition.nodes import Nodes, layouts_of
from .arrivals import extent, is_lazy

_MOST_RECORDINGS = 64  # for one function; further sizes run plainly


def obstacle(nodes: Nodes) -> str | None:
    """Why a graph cannot be recorded."""
    if nodes.device.type != "cuda":
        return "it has no work for a GPU"
    for node in nodes.roles:
        if node in nodes.written and node in nodes.on_host:
            return f"{node.name} is updated on the host"
        if node in nodes.barriers or isinstance(node.target, torch._ops.HigherOrderOperator):
            return f"{node.target} may mutate, use another stream, or decide on the host"
        if "as_strided" in str(node.target):
            return f"{node.target} may read what lies around an input, which is not copied in"
        if isinstance(node.meta.get("val"), torch.Tensor) and not nodes.layouts[node]:
            return f"{node.name} is not plainly strided"
        if isinstance(node.target, torch._ops.OpOverload) and not _is_capturable(node):
            return f"{node.target} cannot be captured"
        for layout in nodes.layouts[node]:
            if layout.device.type != "meta" and layout.device != nodes.device and not _is_host_number(node, nodes):
                return f"{node.name} is not on {nodes.device}"
            if not nodes.sizes.knows(layout.symbols):
                return f"a size of {node.name} depends on data"
    return None


def _is_host_number(node: Node, nodes: Nodes) -> bool:
    """One that follows from the inputs' numbers, by which a recording is chosen."""
    return nodes.on_host.issuperset([node, *node.all_input_nodes]) and (
        node.op != "call_function" or node.target in LOWERINGS
    )


def _is_capturable(node: Node) -> bool:
    """Indexing waits for the device only where an index is a mask, whatever its tags say.

    Attention keeps its dropout's seed on the host or on the device, depending on whether it is being captured.
    """
    op = node.target
    names = [argument.name for argument in op._schema.arguments]
    named = dict(zip(names, node.args, strict=False), **node.kwargs)
    if isinstance(indices := named.get("indices"), list | tuple):
        types = {each.meta["val"].dtype for each in indices if isinstance(each, Node) and layouts_of(each)}
        return types.isdisjoint([torch.bool, torch.uint8])
    unsafe = {torch.Tag.cudagraph_unsafe, torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    return not named.get("dropout_p") and "c10d" not in op.namespace and unsafe.isdisjoint(op.tags)


def _span(tensor: Any) -> Any:
    """The memory from a tensor's first element to its last, as a vector."""
    return guards._reinterpret_tensor(tensor, (extent(tensor),), (1,), 0)


def _storage(tensor: Any) -> int:
    return tensor.untyped_storage()._cdata


@dataclass(frozen=True)
class _Result:
    """A view of input `source`, or of the copy of buffer `source` less the number of inputs."""

    source: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int


class _Recording:
    def __init__(
        self, function: Callable[[list[Any]], Any], inputs: list[Any], moving: set[int], owner: Replay
    ) -> None:
        self.fixed = [i for i in owner.tensors if i not in moving]
        self.addresses = [inputs[i].data_ptr() for i in self.fixed]
        self._unguarded = [i for i in owner.tensors if not isinstance(inputs[i], torch.nn.Parameter)]
        self._layouts = self._layouts_in(inputs)
        self._moving = [i for i in sorted(moving) if inputs[i].numel()]
        self._spans = [torch.empty_like(_span(inputs[i])) for i in self._moving]
        passed = list(inputs)
        for i, span in zip(self._moving, self._spans, strict=True):
            passed[i] = guards._reinterpret_tensor(span, inputs[i].shape, inputs[i].stride(), 0)
        self._updated = {i: passed[i] for i in self._moving if i in owner.written}
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool=owner.pool, stream=owner.stream, capture_error_mode="thread_local"):
            outputs = function(list(passed))
        self._buffers: list[Any] = []
        sources = {(_storage(passed[i]), passed[i].dtype): (i, passed[i].storage_offset()) for i in owner.tensors}
        self._results = [self._describe(output, sources, len(inputs)) for output in outputs]

    def _layouts_in(self, inputs: list[Any]) -> list[tuple[Any, ...]]:
        return [(inputs[i].stride(), inputs[i].dtype, is_lazy(inputs[i])) for i in self._unguarded]

    def fits(self, inputs: list[Any]) -> bool:
        return self._layouts_in(inputs) == self._layouts

    def _describe(self, output: Any, sources: dict[Any, tuple[int, int]], input_count: int) -> Any:
        if not isinstance(output, torch.Tensor) or not output.is_cuda:
            return output
        key = _storage(output), output.dtype
        if key not in sources:
            sources[key] = input_count + len(self._buffers), 0
            self._buffers.append(output.as_strided((output.untyped_storage().nbytes() // output.itemsize,), (1,), 0))
        source, start = sources[key]
        return _Result(source, tuple(output.shape), output.stride(), output.storage_offset() - start)

    def run(self, inputs: list[Any]) -> list[Any]:
        view = guards._reinterpret_tensor
        if self._moving:
            spans = [view(inputs[i], span.shape, (1,), 0) for i, span in zip(self._moving, self._spans, strict=True)]
            torch._foreach_copy_(self._spans, spans)
        self._graph.replay()
        if self._updated:
            torch._foreach_copy_([inputs[i].data for i in self._updated], list(self._updated.values()))
        copies = [torch.empty_like(buffer) for buffer in self._buffers]
        if copies:
            torch._foreach_copy_(copies, self._buffers)
        sources = inputs + copies
        return [
            view(sources[each.source], each.shape, each.strides, each.offset) if isinstance(each, _Result) else each
            for each in self._results
        ]


class Replay:
    """Stands in for a program's function."""

    def __init__(self, function: Callable[[list[Any]], Any], placeholders: Sequence[Node], nodes: Nodes) -> None:
        self._function, self._device = function, nodes.device
        self.tensors = [
            i for i, node in enumerate(placeholders) if any(each.device == nodes.device for each in nodes.layouts[node])
        ]
        self.written = {i for i, node in enumerate(placeholders) if node in nodes.written}
        self._scalars = [i for i, node in enumerate(placeholders) if node in nodes.on_host]
        self._numbers = [i for i, node in enumerate(placeholders) if not nodes.layouts[node]]
        givers = {node for node, _ in nodes.sizes.sources.values()}  # a size need not be passed as a number too
        self._sized = [i for i in self.tensors if placeholders[i] in givers]
        self.pool, self.stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(nodes.device)
        self._last_stream: Any = None
        self._moving: set[int] = set()
        self._first_addresses: dict[Any, list[int]] = {}
        self._recordings: dict[Any, _Recording] = {}
        self._lock = threading.Lock()

    def __call__(self, inputs: list[Any]) -> Any:
        key = (
            *(inputs[i] for i in self._numbers),
            *(inputs[i].item() for i in self._scalars),
            *((inputs[i].shape, inputs[i].stride()) for i in self._sized),
        )
        with self._lock, torch.cuda.device(self._device):
            recording = None if torch.cuda.is_current_stream_capturing() else self._recording(key, inputs)
            if recording is None:
                return self._function(inputs)
            stream = torch.cuda.current_stream()
            if self._last_stream not in (None, stream):
                stream.wait_stream(self._last_stream)  # for the memory that all recordings share
            self._last_stream = stream
            return recording.run(inputs)

    def _recording(self, key: Any, inputs: list[Any]) -> _Recording | None:
        recording = self._recordings.get(key)
        if recording and not recording.fits(inputs):
            return None  # such as a saved tensor with other strides
        if recording and [inputs[i].data_ptr() for i in recording.fixed] == recording.addresses:
            return recording
        tensors = [inputs[i] for i in self.tensors]
        if any(map(is_lazy, tensors)):
            return None
        if key not in self._first_addresses:
            if len(self._first_addresses) < _MOST_RECORDINGS:
                self._first_addresses[key] = [tensor.data_ptr() for tensor in tensors]
            return None
        first = zip(self.tensors, self._first_addresses[key], strict=True)
        self._moving |= {i for i, address in first if inputs[i].data_ptr() != address}
        self._recordings[key] = _Recording(self._function, inputs, self._moving, self)
        return self._recordings[key]
