"""What the backend did with each graph."""

from __future__ import annotations

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from .. import Plan


@dataclass(frozen=True)
class Fused:
    """A region: ops that run as one call of a plan. Equal regions share their plan."""

    ops: tuple[str, ...]
    plan: Plan


@dataclass(frozen=True)
class Left:
    """An op that PyTorch runs."""

    op: str
    reason: str
    line: str | None = None  # "file:number", in the innermost code outside PyTorch; for a gradient, its forward op's


@dataclass(frozen=True, repr=False)
class GraphReport:
    kind: str  # "inference", "forward" or "backward"
    fused: tuple[Fused, ...]
    left: tuple[Left, ...]
    source: str = field(compare=False)  # the Python that runs it
    not_recorded: str | None = None  # why mode="reduce-overhead" makes no CUDA graph of it

    def __repr__(self) -> str:
        lines = [f"{self.kind} graph: {_summary(self.fused, self.left)}"]
        for region, times in Counter(self.fused).items():
            kinds = " + ".join(step.kind for step in region.plan.steps)
            line = f"fused{_times(times)} as {kinds}: {' '.join(region.ops)}"
            lines.append(textwrap.fill(line, 120, initial_indent="  ", subsequent_indent="      "))
        for each, times in Counter(self.left).items():
            lines.append(f"  left{_times(times)}: {each.op} ({each.reason}){f' at {each.line}' if each.line else ''}")
        if self.not_recorded:
            lines.append(f"  not recorded as a CUDA graph: {self.not_recorded}")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Report:
    graphs: tuple[GraphReport, ...]

    @property
    def fused(self) -> list[Fused]:
        return [region for graph in self.graphs for region in graph.fused]

    @property
    def left(self) -> list[Left]:
        return [op for graph in self.graphs for op in graph.left]

    def __repr__(self) -> str:
        if not self.graphs:
            return "nothing has been compiled with the dimfuse backend"
        total = f"total of {_count(len(self.graphs), 'graph')}: {_summary(self.fused, self.left)}"
        reasons = Counter(each.reason for each in self.left).most_common()
        return "\n".join([*map(repr, self.graphs), total, *(f"  {count} left: {reason}" for reason, count in reasons)])


def _summary(fused: Sequence[Fused], left: Sequence[Left]) -> str:
    ops, steps = sum(len(each.ops) for each in fused), sum(len(each.plan.steps) for each in fused)
    return f"{_count(ops, 'op')} fused into {_count(steps, 'step')}, {len(left)} left"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _times(number: int) -> str:
    return "" if number == 1 else f" {number} times"
