"""The "dimfuse" backend of torch.compile."""

from importlib.metadata import EntryPoint

from torch._dynamo.backends import registry

from . import _versions  # noqa: F401
from ._backend import Backend, report
from ._report import Fused, GraphReport, Left, Report

__all__ = ["Fused", "GraphReport", "Left", "Report", "backend", "report"]

backend = Backend()

# For a package that is on the path but not installed. register_backend would clash with an installed entry point.
registry._BACKENDS.setdefault("dimfuse", EntryPoint("dimfuse", "dimfuse.torch:backend", "torch_dynamo_backends"))
