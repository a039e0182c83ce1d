"""Fusion plans."""

from __future__ import annotations

import ctypes
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import _declarations as c
from ._arrays import Empty
from ._dims import Dim
from ._executable import Executable
from ._library import Frozen, decode, integer, library, options, own, read_array
from ._opaque import RunOpaque
from ._stateful import rooms_of
from ._value import Value

if TYPE_CHECKING:
    from ._graph import Graph


@dataclass(frozen=True)
class Step:
    kind: str  # "map", "reduce", "scan", "matmul" or "opaque"
    nodes: tuple[int, ...]  # the ids given to Graph.origin, or the positions of a file's nodes


@dataclass(frozen=True)
class WorkTensor:
    number: int  # the same in every step that reads or writes it
    name: str | None
    dtype: str
    shape: tuple[Dim, ...] | None  # None where the rank is unknown


@dataclass(frozen=True)
class Work:
    """What a step reads, writes and loops over."""

    inputs: tuple[WorkTensor, ...]
    outputs: tuple[WorkTensor, ...]
    kept: tuple[Dim, ...]  # a fused group's loop
    reduced: tuple[Dim, ...]
    bytes: Dim | None  # that it loads and stores; None where that is unknown or overflows


@dataclass(frozen=True)
class Verdict:
    """Whether the node `downstream` joined the group of `upstream`, and why."""

    fused: bool
    policy: str
    upstream: int
    downstream: int
    upstream_step: int  # the places of those two in Plan.steps
    downstream_step: int
    reason: str
    assumption: str | None  # a condition that would turn a refusal


class Plan(Frozen):
    """Which nodes of a graph share a kernel, at every size. It prints as `dimfuse fuse` does."""

    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._handle = own(self, library.df_plan_free, graph._call(library.df_plan_new, None))
        # As they are now, since the graph may gain more. A host scalar has its type here, and a tensor None.
        self._inputs = {
            decode(named.name): Value(graph, named.value).dtype if named.by_value else None
            for named in graph._named(library.df_graph_input_count, library.df_graph_input)
        }
        self._outputs = {  # whether each has declared strides
            decode(named.name): bool(named.strides)
            for named in graph._named(library.df_graph_output_count, library.df_graph_output)
        }
        self._rooms = rooms_of(graph)
        self._output_count = library.df_graph_output_count(graph._handle)
        # Work on constants alone comes first and runs once. As in the reports, the steps are numbered without it.
        self._steps = self._entries(c.df_step_info, library.df_plan_step_count, library.df_plan_step)
        self._setup_count = sum(step.setup for step in self._steps)

    def _entries(self, struct: Any, count: Any, entry: Any) -> list[Any]:
        return [struct.from_address(entry(self._handle, i)) for i in range(count(self._handle))]

    def _report(self, function: Any, explain: bool = False) -> str:
        return self._graph._context.take_text(function(self._handle, options(c.df_report_options, explain=explain)))

    @property
    def steps(self) -> list[Step]:
        """The work of each call, in order."""
        return [
            Step(
                decode(library.df_step_kind_name(step.kind)),
                tuple(read_array(step.nodes.ids, step.nodes.count, ctypes.c_int64)),
            )
            for step in self._steps[self._setup_count :]
        ]

    def work(self, step: int) -> Work:
        """That of one of `steps`, by its place there."""
        index = range(self._setup_count, len(self._steps))[step]
        work = c.df_step_work.from_address(self._graph._context.check(library.df_plan_step_work(self._handle, index)))
        scope = self._graph._scope

        def dims(address: int, count: int) -> tuple[Dim, ...]:
            return tuple(Dim(scope, handle) for handle in read_array(address, count))

        def tensors(address: int, count: int) -> tuple[WorkTensor, ...]:
            return tuple(
                WorkTensor(
                    each.number,
                    decode(each.name) if each.name else None,
                    decode(library.df_dtype_name(each.dtype)),
                    dims(each.shape, each.rank) if each.rank >= 0 else None,
                )
                for each in read_array(address, count, c.df_work_tensor)
            )

        return Work(
            tensors(work.inputs, work.input_count),
            tensors(work.outputs, work.output_count),
            dims(work.kept, work.kept_count),
            dims(work.reduced, work.reduced_count),
            Dim(scope, work.bytes) if work.bytes else None,
        )

    @property
    def verdicts(self) -> list[Verdict]:
        return [
            Verdict(
                each.fused,
                decode(each.policy),
                each.upstream,
                each.downstream,
                each.upstream_step - self._setup_count,
                each.downstream_step - self._setup_count,
                decode(each.reason),
                decode(each.assumption) if each.assumption else None,
            )
            for each in self._entries(c.df_verdict, library.df_plan_verdict_count, library.df_plan_verdict)
        ]

    def explain(self) -> str:
        """The plan with each verdict, in words."""
        return self._report(library.df_plan_text, explain=True)

    def json(self) -> str:
        return self._report(library.df_plan_json)

    def dot(self) -> str:
        """A drawing, for Graphviz."""
        return self._report(library.df_plan_dot)

    def compile(
        self,
        device: str = "cuda",
        *,
        allow_tf32: bool = False,
        allow_capture: bool = False,
        most_fused_rows: int = 0,
        empty: Empty | None = None,
        run_opaque: RunOpaque | None = None,
    ) -> Executable:
        """Lowers the plan for "cuda", "cuda:N" or "cpu", which is the reference evaluator.

        `empty(shape, dtype)` makes the outputs and the workspace. NumPy, CuPy and PyTorch need none.
        `run_opaque(op, *tensors)` returns the result of an `OpaqueOp`, or a tuple of them.
        `allow_capture` lets a recurring call with matrix products be replayed, which takes a stream capture: CUDA then
        fails any other thread that synchronises the whole device.
        `most_fused_rows` fuses the matrix products of calls with up to that many rows. With 0 sizes decide, and
        -1 fuses none.
        """
        settings = {"allow_tf32": allow_tf32, "allow_capture": allow_capture}
        return Executable(self, device, empty, run_opaque, most_fused_rows=integer(most_fused_rows), **settings)

    def __repr__(self) -> str:
        return self._report(library.df_plan_text).rstrip()
