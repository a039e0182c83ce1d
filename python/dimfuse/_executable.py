"""Plans that are compiled for a device, and calls to them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import re
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import _declarations as c
from ._arrays import Empty, Exchange, Supply, scalar_bytes
from ._errors import ArgumentError, ShapeError, fail
from ._library import Context, Frozen, decode, encode, integer, library, options, own
from ._native import Runner
from ._opaque import Host, RunOpaque
from ._sizes import Sizes, progress, size_ranges
from ._stateful import Room, Stateful

if TYPE_CHECKING:
    from ._plan import Plan

_WHEEL_FOLDERS = ("cu13", "cuda_nvrtc", "cublas", "cudnn")  # under nvidia/, where pip puts CUDA's libraries


def _ordinal(device: str) -> int:
    if device == "cpu":
        return c.DF_CPU
    if match := re.fullmatch(r"cuda(?::(\d{1,4}))?", device):
        return int(match[1] or 0)
    raise ArgumentError(f'{device!r} is not a device: use "cpu", "cuda" or "cuda:N"')


def cuda_folders() -> list[str]:
    """Those that pip has installed."""
    folders = (os.path.join(root, "nvidia", name, "lib") for root in sys.path for name in _WHEEL_FOLDERS)
    return [folder for folder in folders if os.path.isabs(folder) and os.path.isdir(folder)]


@functools.cache
def _device(ordinal: int) -> int:
    """Open for the life of the process, since it holds the compiled kernels."""
    how = options(c.df_device_options, library_path=encode(":".join(cuda_folders())))
    context = Context()
    return context.check(library.df_device_new(context.handle, ordinal, how))


def device_name(device: str) -> str:
    return decode(c.df_device_info.from_address(library.df_device_describe(_device(_ordinal(device)))).name)


@dataclass(frozen=True)
class Kernel:
    """One launch of a call."""

    step: int  # its place in Plan.steps
    name: str
    variant: str  # which of its group's kernels the sizes chose
    blocks: int
    threads: int
    source: str = field(repr=False)


class Executable(Frozen):
    """A plan to call, at any sizes and from any number of threads. Each kernel is compiled when first needed."""

    _inputs: dict[str, str | None]
    _outputs: dict[str, bool]
    _rooms: dict[str, Room]

    def __init__(
        self, plan: Plan, device: str, empty: Empty | None = None, run_opaque: RunOpaque | None = None, **settings: int
    ) -> None:
        graph = plan._graph
        self._ordinal, self._empty = _ordinal(device), empty
        opened = _device(self._ordinal)
        self._host = Host(run_opaque, opened) if run_opaque else None
        how = options(c.df_executable_options, run_opaque=self._host and self._host.address, **settings)
        handle = graph._context.check(library.df_executable_new(plan._handle, opened, how))
        self._runner = Runner(handle, opened, graph._handle, len(plan._inputs), plan._output_count, self._ordinal, fail)
        self._handle, self._inputs, self._setup_count = handle, plan._inputs, plan._setup_count
        self._device, self._outputs = opened, plan._outputs
        self._is_tensor = [not scalar for scalar in plan._inputs.values()]
        self._scalars = [(place, name, scalar) for place, (name, scalar) in enumerate(plan._inputs.items()) if scalar]
        self._all_dense, self._rooms = not any(plan._outputs.values()), plan._rooms
        self._defaults = graph._defaults()
        self._output_count, self._reads_data = plan._output_count, library.df_executable_reads_data(handle)

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:
        """Queues the work, and returns the output, or a tuple of several.

        Inputs are tensors with DLPack, or numbers for host scalars, in the graph's order or by name. Outputs are made
        by the inputs' library, unless `out` gives one or a list. The work goes on that library's current stream.
        Unless all the tensors are PyTorch's, or all CuPy's, the call also waits for it.
        """
        outputs = self._call(self._in_order(self._inputs, inputs, named), out, only_prepare=False)
        return outputs[0] if len(outputs) == 1 else outputs

    def prepare(self, /, *inputs: Any, out: Any = None, **named: Any) -> None:
        """Compiles what that call needs, after which a CUDA graph can capture it. Threads do so in parallel."""
        self._call(self._in_order(self._inputs, inputs, named), out, only_prepare=True)

    def prepare_range(self, /, **dims: Sizes) -> None:
        """Compiles, in parallel, what calls need at those values of the symbols, each a number or a `range`."""
        ranges = size_ranges(dims)
        self._runner.prepare_range(len(ranges), ctypes.addressof(ranges), bool(progress()))

    def stateful(self, feed: Mapping[str, str], first: Mapping[str, Any]) -> Stateful:
        """A function that keeps outputs as its next call's inputs, so that neither passes through Python.

        `feed` maps each such output's name to its input's. `first` has those inputs for the first call. A cache whose
        strides leave it room grows in place.
        """
        return Stateful(self, feed, first)

    def may_reuse(self, output: str, input: str) -> bool:
        """Whether `out` may give that output the very tensor that is that input, as in `a += b`."""
        if output not in self._outputs or input not in self._inputs:
            raise ArgumentError(f"{output!r} and {input!r} must name an output and an input")
        places = list(self._outputs).index(output), list(self._inputs).index(input)
        return bool(library.df_executable_may_reuse(self._handle, *places))

    def check(self, stream: int = 0) -> None:
        """Waits for the stream, and raises GatherError if an index was out of range. So would a later call."""
        self._runner.check(stream)

    def kernels(self, /, **dims: int) -> list[Kernel]:
        """What a call launches for these values of the symbols, on aligned tensors."""
        context = Context()
        call = own(context, library.df_call_free, context.check(library.df_call_new(context.handle, self._handle)))
        for name, size in dims.items():
            context.check(library.df_call_set_symbol(call, encode(name), integer(size)))
        context.check(library.df_call_bind_symbols(call))
        kernels = []
        for i in range(context.check(library.df_call_choose(call, 0, None))):
            command = c.df_command.from_address(library.df_call_command(call, i))
            if command.kind == c.DF_COMMAND_KERNEL and not command.setup:
                step, name, variant = command.step - self._setup_count, decode(command.kernel), decode(command.variant)
                source = context.take_text(library.df_call_source(call, i))
                kernels.append(Kernel(step, name, variant, command.blocks, command.threads, source))
        return kernels

    def _serving(self, exchange: Exchange) -> contextlib.AbstractContextManager[None]:
        return self._host.serving(exchange) if self._host else contextlib.nullcontext()

    def _in_order(self, names: Collection[str], inputs: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        if len(inputs) == len(names) and not named:
            return inputs
        rest = list(names)[len(inputs) :]
        if len(inputs) > len(names) or named.keys() != set(rest):
            given = ", ".join([f"{len(inputs)} by position", *named])
            defaults = [name for name in named if name in self._defaults]
            advice = f"; to give a tensor in place of a default, load with inputs={defaults}" if defaults else ""
            raise TypeError(f"the inputs are {', '.join(names)}; the call gave {given}{advice}")
        return (*inputs, *(named[name] for name in rest))

    def _call(self, inputs: tuple[Any, ...], out: Any, only_prepare: bool) -> tuple[Any, ...]:
        outputs = [] if out is None else list(out) if isinstance(out, Sequence) else [out]
        tensors = list(itertools.compress(inputs, self._is_tensor))
        exchange = Exchange(tensors + outputs, self._ordinal)
        passed = exchange.capsules(tensors)
        for place, name, dtype in self._scalars:
            passed.insert(place, scalar_bytes(name, inputs[place], dtype))
        if out is not None and len(outputs) != self._output_count:
            raise TypeError(f"expected {self._output_count} outputs")
        for output in () if only_prepare else outputs:  # beforehand, since a call that fails may have written too
            exchange.note_change(output)
        supply = Supply(exchange, self._empty, outputs or [None] * self._output_count, out is None and self._all_dense)
        with self._serving(exchange):
            if only_prepare or not self._reads_data:
                try:
                    self._runner.call(exchange.stream, tuple(passed), supply.all, only_prepare)
                    return tuple(supply.outputs)
                except ShapeError:  # an ONNX model may take these sizes all the same; else the same error comes again
                    if only_prepare or supply.was_asked:
                        raise
            self._runner.execute(exchange.stream, tuple(passed), supply.one, lambda: exchange.must_wait)
        return tuple(supply.outputs)
