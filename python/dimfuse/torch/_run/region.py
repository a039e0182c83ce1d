"""Lowers one region of an ATen graph to a dimfuse graph, and compiles it."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.fx import Node
from torch.fx.node import map_arg

from ... import Dim, Error, Executable, Graph, LimitError, Plan, ShapeError, UnsupportedError, Value
from ..._library import library
from ..._sizes import size_ranges
from .._lowerings.site import DTYPES, LOWERINGS, Site
from .._partition.layouts import with_channels_last
from .._partition.nodes import Nodes, Role
from .._partition.schedule import Region
from .._partition.simplify import hashable
from .._partition.updates import CASTS, has_effect
from .._sizes import Dims, Expr, Layout, Refused

aten = torch.ops.aten


class RefusedNodes(Exception):
    def __init__(self, nodes: Sequence[Node], reason: Exception) -> None:
        self.reasons = {node.args[0] if node.target is operator.getitem else node: str(reason) for node in nodes}


@dataclass(frozen=True)
class Compiled:
    """Serves every region of the same signature."""

    plan: Plan
    executable: Executable
    arguments: Sequence[Any]  # each is the position of an input of the region, or an integer's SymPy expression
    examples: Mapping[str, int]  # its symbols at the traced call

    def may_reuse(self, region: Region, output: Node, memory: Node) -> bool:
        """Whether an output may be written to the memory of that node, which the region need not read."""
        read = [i for i, each in enumerate(self.arguments) if isinstance(each, int) and region.inputs[each] is memory]
        handle, place = self.executable._handle, region.outputs.index(output)
        return all(library.df_executable_may_reuse(handle, place, each) for each in read)


def signature(region: Region, nodes: Nodes) -> tuple[Any, ...]:
    """All that a lowering depends on. An offset matters only to a result that is allocated."""
    number = {node: i for i, node in enumerate([*region.inputs, *region.nodes])}
    allocated = {node for node in region.outputs if not has_effect(node)}

    def layouts(node: Node) -> Iterable[Layout]:
        return (each if node in allocated else replace(each, offset=0) for each in nodes.layouts[node])

    inputs = [(*layouts(node), node in nodes.on_host, type(node.meta["val"])) for node in region.inputs]
    work = [(node.target, hashable((node.args, node.kwargs), number.get), *layouts(node)) for node in region.nodes]
    return *inputs, *work, *(number[node] for node in region.outputs)


class Builder:
    def __init__(self, region: Region, nodes: Nodes) -> None:
        self.graph = Graph()
        self.arguments: list[Any] = []
        self.dims = Dims(nodes.sizes, self.graph, self.arguments.append)
        self.from_host: set[Value] = set()
        self.by_products: dict[Node, Any] = {}
        unchained = [node for node in (*region.inputs, *region.nodes) if node not in nodes.chained]
        attends = any(node.target is torch.ops.dimfuse.attention.default for node in region.nodes)  # a mask is no image
        self.channels_last = with_channels_last([] if attends else unchained, nodes.layouts)
        self._region, self._nodes = region, nodes
        self._integers: dict[Expr, Value] = {}
        self._values: dict[Node, Any] = {}
        for number, node in enumerate(region.nodes):
            self._blaming(node, self._lower, number)
        for node in region.outputs:
            self._blaming(node, self._output)

    def integer(self, size: Expr) -> Value:
        """An integer as an operand. One that is made of sizes is a dim, by which a kernel can bound a mask. The host
        computes any other, since it may be no dim expression."""
        if size.is_polynomial() and size.free_symbols <= self._nodes.sizes.traced and size.is_integer:
            return self.graph.constant(self.dims(size), "i64")
        if size not in self._integers:
            self._integers[size] = self._scalar(f"integer {len(self._integers)}", "i64")
            self.arguments.append(size)
        return self._integers[size]

    def _scalar(self, name: str, dtype: str) -> Value:
        """Python's numbers are passed as f64 or i64."""
        value = self.graph.input_scalar(name, "f64" if "f" in dtype else "i64").cast(dtype)
        self.from_host.add(value)
        return value

    def _blaming(self, node: Node, work: Any, *arguments: Any) -> None:
        try:
            work(node, *arguments)
        except (Refused, Error) as error:
            raise RefusedNodes([node], error) from error

    def _lower(self, node: Node, number: int) -> None:
        if node.target is operator.getitem:
            value = self._values[node.args[0]][node.args[1]]
        else:
            arguments, named = map_arg((node.args, node.kwargs), self._argument)
            self.graph.origin(node.name, number)
            at, build = Site(self, node, self._nodes.layouts[node]), LOWERINGS[node.target].build
            if torch.Tag.pointwise in node.target.tags or node.target in (*CASTS, aten.clone.default):
                value = at.outward(build(at, *map(at.inward, arguments), **{k: at.inward(v) for k, v in named.items()}))
            else:
                value = build(at, *arguments, **named)
        if isinstance(value, Value):
            value = self._as_traced(value, node)
        if node in self._nodes.on_host:
            self.from_host.add(value)
        self._values[node] = value

    def _argument(self, node: Node) -> Any:
        if self._nodes.roles[node] is Role.SIZE:
            size = node.meta["val"].node.expr
            return int(size) if size.is_Integer else size
        if node not in self._values and node in self._region.inputs:
            self._values[node] = self._input(node)
            self.arguments.append(self._region.inputs.index(node))
        return self._values.get(node)

    def _as_traced(self, value: Value, node: Node) -> Value:
        """Each call checks what is assumed here, so a lowering cannot store more than PyTorch allocates."""
        layout = self._nodes.layout(node)
        shape = [self.dims(size) for size in layout.shape]
        if 0 in layout.shape:  # such as the statistics of a batch norm that uses none
            value = self.graph.constant(0, "bool")
        if value.rank == len(shape):
            at = Site(self, node, [layout])
            value = at.outward(at.inward(value).cast(at.dtype))
        else:
            value = value.cast(DTYPES[layout.dtype])
        if value.rank > len(shape):
            return value.reshape(shape)
        for ours, traced in zip(value.shape[::-1], shape[::-1], strict=False):
            if ours.constant != 1 and ours._handle != traced._handle:
                self.graph.assume(ours == traced)
        return value.broadcast(shape)

    def _input(self, node: Node) -> Value:
        traced = node.meta["val"]
        if not isinstance(traced, torch.Tensor):
            return self._scalar(node.name, "f64" if isinstance(traced, torch.SymFloat | float) else "i64")
        layout = self._nodes.layout(node)
        if node in self._nodes.on_host:
            return self._scalar(node.name, DTYPES[layout.dtype])
        order, shape, strides = self._in_memory(layout)
        value = self.graph.input(node.name, DTYPES[layout.dtype], shape, strides)
        return value.transpose(sorted(range(len(order)), key=order.__getitem__))

    def _output(self, node: Node) -> None:
        layout, example = self._nodes.layout(node), self._nodes.sizes.example
        order, _, strides = self._in_memory(layout)
        span = 1 + sum(
            (example(size) - 1) * example(step) for size, step in zip(layout.shape, layout.strides, strict=True)
        )
        count = example(sympy.Mul(*layout.shape))
        if not has_effect(node) and (layout.offset != 0 or (count and span != count)):
            raise Refused("its result does not fill its storage")
        self.graph.output(node.name, self._values[node].transpose(order), strides)

    def _in_memory(self, layout: Layout) -> tuple[list[int], list[Dim], list[Dim] | None]:
        """The axes from the outermost in memory, with their sizes, and their strides unless those are dense.

        Kernels follow the order of axes, so a transposed or channels-last tensor goes in as a dense one.
        """
        example = self._nodes.sizes.example
        steps = [example(stride) for stride in layout.strides]
        moving = [axis for axis, size in enumerate(layout.shape) if size != 1 and steps[axis]]
        by_stride = iter(sorted(moving, key=lambda axis: -steps[axis]))
        order = [next(by_stride) if axis in moving else axis for axis in range(len(steps))]
        shape = [self.dims(layout.shape[axis]) for axis in order]
        strides = [self.dims(layout.strides[axis]) for axis in order]
        dense = all(
            size.constant == 1 or (stride == functools.reduce(operator.mul, shape[i + 1 :], 1)).truth == "always"
            for i, (size, stride) in enumerate(zip(shape, strides, strict=True))
        )
        return order, shape, None if dense or any(size.constant == 0 for size in shape) else strides


def compile_region(region: Region, nodes: Nodes, device: str) -> Compiled:
    builder = Builder(region, nodes)
    try:
        plan = builder.graph.plan()
        allow_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        executable = Executable(plan, device, allow_tf32=allow_tf32, no_replay=True, trap_bad_index=True)
        return Compiled(plan, executable, builder.arguments, builder.dims.examples)
    except (LimitError, UnsupportedError) as error:
        raise RefusedNodes(region.nodes, error) from error


def _prepare(compiled: Compiled) -> None:
    ranges = size_ranges(compiled.examples)
    with contextlib.suppress(ShapeError):  # an unbacked size has only a made-up example
        compiled.executable._runner.prepare_range(len(ranges), ctypes.addressof(ranges), False)


def prepare_together(regions: Iterable[Compiled]) -> None:
    """Builds the kernels for the traced sizes on all cores, where a first call would build one region's at a time."""
    distinct = {id(each): each for each in regions}
    if len(distinct) > 1:
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            list(pool.map(_prepare, distinct.values()))
