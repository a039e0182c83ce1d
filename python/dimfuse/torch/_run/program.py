"""Writes a schedule as one straight-line Python function, since at small sizes the host's time is all there is."""

from __future__ import annotations

import functools
import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._C._dynamo import guards
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils._sympy.printers import PythonPrinter

from .._lowerings.site import BODIES
from .._partition.layouts import CONVOLUTIONS, is_moved
from .._partition.nodes import UNSTACKED, Nodes, Role
from .._partition.schedule import Region, Schedule
from .._partition.updates import IN_PLACE, has_effect
from .._sizes import Expr, Layout
from .arrivals import FixedInputs, conform
from .region import Compiled
from .reuse import is_spent

aten = torch.ops.aten

# These parse their arguments faster than torch.ops does.
_FUNCTIONS = {aten.mm.default: torch.mm, aten.addmm.default: torch.addmm, aten.bmm.default: torch.bmm}
_TENSOR_NAME = re.compile(r"\bt_\w+\b(?!=)")  # not a keyword argument's


class _Code(str):
    """An argument that is already written in Python."""


def _workspace(empty: Callable[..., Any], count: int) -> Any:
    return torch.to_dlpack(empty((count,), (1,), torch.uint8))


def _as_given(placeholder: Node) -> str:
    """The name of an input that is updated. Its usual one may come to stand for a copy."""
    return f"t_0{placeholder.name}"


class Program:
    """`function` takes the graph's inputs in a list, which it empties so that each is freed after its last use."""

    def __init__(
        self,
        module: GraphModule,
        nodes: Nodes,
        schedule: Schedule,
        compiled: Mapping[Region, Compiled],
        reused: Mapping[Node, Node],
    ) -> None:
        self._module, self._nodes, self._reused = module, nodes, reused
        self._lines: list[str] = []
        self._shared: dict[Any, str] = {}
        self._names: dict[Node, str] = {}
        self._as_traced: set[Node] = set()
        self._fixed: list[Node] = []  # inputs that are conformed together, at the start
        on_gpu = nodes.device.type == "cuda"
        empty = guards._empty_strided_cuda if on_gpu else guards._empty_strided_cpu
        self._globals: dict[str, Any] = {
            "torch": torch,
            "math": math,
            "conform": conform,
            "is_spent": is_spent,
            "view": guards._reinterpret_tensor,
            "empty": empty,
            "workspace": functools.partial(_workspace, empty),
            "stream": functools.partial(torch._C._cuda_getCurrentRawStream, nodes.device.index) if on_gpu else int,
        }
        self._unpack(module.graph.find_nodes(op="placeholder"))
        start = len(self._lines)
        for step, *others in self._in_batches(schedule, compiled):
            if isinstance(step, Region):
                self._launch([step, *others], compiled[step])
            elif step.op == "output":
                self._return(step)
            elif step.op != "placeholder" and UNSTACKED not in step.meta:
                self._run(step)
        if self._fixed:
            self._lines.insert(start, self._conforming(self._fixed))
        self.source = self._assemble(nodes.device.index if on_gpu and compiled else None)
        exec(compile(self.source, "<dimfuse>", "exec"), self._globals)
        self.function: Callable[[list[Any]], Any] = self._globals["run"]

    # Names and values

    def _assign(self, node: Node, text: str) -> str:
        name = self._names[node] = f"t_{node.name}"
        self._lines.append(f"{name} = {text}")
        return name

    def _constant(self, value: Any) -> str:
        name = re.sub(r"\W", "_", f"c{len(self._globals)}_{getattr(value, '__name__', type(value).__name__)}")
        if ("constant", id(value)) not in self._shared:
            self._globals[name] = value
        return self._shared.setdefault(("constant", id(value)), name)

    def _size(self, size: Expr | tuple[Expr, ...]) -> str:
        """A size, or a tuple of them, is computed once."""
        if size in self._shared:
            return self._shared[size]
        sizes = self._nodes.sizes
        if isinstance(size, tuple):
            text = f"({''.join(f'{self._size(each)}, ' for each in size)})"
            fixed = all(each.is_Integer for each in size)
        else:
            text = str(size) if size.is_Atom else PythonPrinter().doprint(sizes.plain(size))
            fixed = size.is_Atom
        self._shared[size] = text if fixed else f"n{len(self._shared)}"
        if not fixed:
            self._lines.append(f"{self._shared[size]} = {text}")
        return self._shared[size]

    def _layout(self, layout: Layout) -> str:
        return f"{self._size(layout.shape)}, {self._size(layout.strides)}, {self._constant(layout.dtype)}"

    def _value(self, item: Any) -> str:
        if isinstance(item, _Code):
            return item
        if isinstance(item, Node):
            return self._node(item)
        if isinstance(item, list | tuple):
            inside = "".join(f"{self._value(each)}, " for each in item)
            return f"[{inside}]" if isinstance(item, list) else f"({inside})"
        if isinstance(item, dict):
            return f"{{{', '.join(f'{self._value(key)}: {self._value(each)}' for key, each in item.items())}}}"
        if isinstance(item, slice):
            return f"slice{self._value((item.start, item.stop, item.step))}"
        return repr(item) if item is None or type(item) in (bool, int) else self._constant(item)

    def _node(self, node: Node) -> str:
        """A view is made when it is first needed."""
        if self._nodes.roles[node] is Role.DONE:
            return self._node(node.args[1])
        if self._nodes.roles[node] is Role.SIZE:
            return self._size(node.meta["val"].node.expr)
        if UNSTACKED in node.meta and node not in self._names:
            return self._assign(node, f"{self._stack_of(node)}[{node.args[1]}]")
        return self._names.get(node) or self._assign(node, self._view(node))

    def _stack_of(self, scalar: Node) -> str:
        return self._conformed(scalar.args[0].args[0])

    def _view(self, node: Node) -> str:
        root = self._nodes.root(node)
        base, offset = self._conformed(root), self._nodes.layout(root).offset
        base += ".contiguous()" if is_moved(root) and not is_moved(node) else ""
        views = [
            f"view({base}, {self._size(view.shape)}, {self._size(view.strides)}, {self._size(view.offset - offset)})"
            for view in self._nodes.layouts[node]
        ]
        return views[0] if isinstance(node.meta["val"], torch.Tensor) else f"[{', '.join(views)}]"

    def _conformed(self, node: Node) -> str:
        name = self._node(node)
        if node not in self._as_traced:
            self._as_traced.add(node)
            layout = self._nodes.layout(node)
            if node.op == "placeholder" and not layout.symbols and not self._nodes.barriers:
                self._fixed.append(node)
            else:
                self._assign(node, f"conform({name}, {self._layout(layout)})")
        return name

    def _conforming(self, inputs: list[Node]) -> str:
        layouts = map(self._nodes.layout, inputs)
        check = FixedInputs([(tuple(map(int, x.shape)), tuple(map(int, x.strides)), x.dtype) for x in layouts])
        names = ", ".join(self._names[node] for node in inputs)
        return f"[{names}] = {self._constant(check)}({names})"

    # Steps

    def _unpack(self, placeholders: list[Node]) -> None:
        self._names |= {node: f"t_{node.name}" for node in placeholders}
        self._lines += [f"[{', '.join(self._names.values())}] = inputs", "inputs.clear()"]
        self._lines += [
            f"{_as_given(node)} = {self._names[node]}" for node in placeholders if node in self._nodes.written
        ]
        for symbol, (node, text) in self._nodes.sizes.sources.items():
            self._lines.append(f"{symbol} = {text.format(self._names[node])}")

    def _operand(self, user: Node, node: Node) -> _Code:
        """Only a convolution is given a layout that was not traced."""
        return _Code(self._node(node) + (".contiguous()" if is_moved(node) and user.target not in CONVOLUTIONS else ""))

    def _run(self, node: Node) -> None:
        if node.op == "get_attr":
            self._assign(node, self._constant(operator.attrgetter(node.target)(self._module)))
            return
        given, named = map_arg((node.args, node.kwargs), lambda each: self._operand(node, each))
        arguments = [*map(self._value, given), *(f"{key}={self._value(each)}" for key, each in named.items())]
        functions = IN_PLACE if node in self._nodes.in_place else _FUNCTIONS | BODIES
        function = functions.get(node.target, node.target)
        if node in self._nodes.in_place or (has_effect(node) and node not in self._nodes.barriers):
            arguments[0] = _as_given(node.args[0])
        self._assign(node, f"{self._constant(function)}({', '.join(arguments)})")

    def _in_batches(self, schedule: Schedule, compiled: Mapping[Region, Compiled]) -> Iterator[list[Any]]:
        """Neighbouring regions go together if they only update inputs, by one executable and with the same numbers."""

        def kind(step: Node | Region) -> Any:
            if not isinstance(step, Region) or not all(map(has_effect, step.outputs)):
                return step
            return compiled[step].executable, list(filter(self._nodes.is_number, step.inputs))

        return (list(batch) for _, batch in itertools.groupby(schedule.steps, kind))

    def _arguments(self, region: Region, compiled: Compiled) -> list[str]:
        arguments = [
            self._input(region.inputs[each]) if isinstance(each, int) else self._size(each)
            for each in compiled.arguments
        ]
        for node in region.outputs:
            memory = self._conformed(node.args[0]) if has_effect(node) else self._allocate(node)
            arguments.append(f"{memory}.data_ptr()")
        self._as_traced.update(region.outputs)
        return arguments

    def _launch(self, batch: list[Region], compiled: Compiled) -> None:
        arguments = [each for region in batch for each in self._arguments(region, compiled)]
        self._lines.append(
            f"{self._constant(compiled.executable._runner.launch)}(stream(), workspace, {', '.join(arguments)})"
        )

        for node in (node for region in batch for node in region.outputs if has_effect(node)):
            given = self._names[node] = _as_given(node.args[0])
            conformed = self._names[node.args[0]]
            self._lines.append(f"if {conformed} is not {given}: {given}.copy_({conformed})")

    def _allocate(self, node: Node) -> str:
        layout, spent = self._nodes.layout(node), self._reused.get(node)
        if spent is None:
            return self._assign(node, f"empty({self._layout(layout)})")
        text = f"view({self._node(spent)}, {self._size(layout.shape)}, {self._size(layout.strides)}, 0)"
        if spent.op == "placeholder":
            name = self._assign(spent, text)  # which lets go of the tensor that came
            text = f"{name} if is_spent({name}) else empty({self._layout(layout)})"
        return self._assign(node, text)

    def _input(self, node: Node) -> str:
        if not self._nodes.layouts[node]:
            return self._node(node)
        if UNSTACKED in node.meta:
            return f"{self._stack_of(node)}.data_ptr() + {node.args[1] * self._nodes.layout(node).dtype.itemsize}"
        return f"{self._node(node)}.item()" if node in self._nodes.on_host else f"{self._conformed(node)}.data_ptr()"

    def _return(self, output: Node) -> None:
        self._lines.append(f"return {self._value(output.args[0])}")

    def _assemble(self, gpu: int | None) -> str:
        """Drops each tensor after its last use. PyTorch's quick allocator takes the current GPU."""
        last_use = {name: i for i, line in enumerate(self._lines) for name in _TENSOR_NAME.findall(line)}
        lines = []
        for i, line in enumerate(self._lines):
            dead = dict.fromkeys(name for name in _TENSOR_NAME.findall(line) if last_use[name] == i)
            lines += [line, f"del {', '.join(dead)}"] if dead and i < len(self._lines) - 1 else [line]
        if gpu is not None:
            enter, leave = (
                f"previous = torch._C._cuda_exchangeDevice({gpu})",
                "torch._C._cuda_maybeExchangeDevice(previous)",
            )
            lines = [enter, "try:", *(f"    {line}" for line in lines), "finally:", f"    {leave}"]
        return "def run(inputs):\n" + "".join(f"    {line}\n" for line in lines)
