"""Symbolic shapes, fusion and CUDA kernels. For torch.compile, see `dimfuse.torch`."""

from ._dims import Answer, Condition, Dim, bounds, dim, dims, prove, simplify
from ._errors import (
    ArgumentError,
    DeviceError,
    Error,
    FileError,
    FormatError,
    GatherError,
    LimitError,
    ShapeError,
    UnsupportedError,
)
from ._executable import Executable, Kernel
from ._graph import Graph, load, parse
from ._host_op import ElementwiseOp
from ._library import library as _c_library
from ._opaque import OpaqueOp
from ._plan import Plan, Step, Verdict, Work, WorkTensor
from ._stateful import Stateful
from ._value import Value

__version__: str = _c_library.df_version().decode()
__all__ = [
    "Answer",
    "ArgumentError",
    "Condition",
    "DeviceError",
    "Dim",
    "ElementwiseOp",
    "Error",
    "Executable",
    "FileError",
    "FormatError",
    "GatherError",
    "Graph",
    "Kernel",
    "LimitError",
    "OpaqueOp",
    "Plan",
    "ShapeError",
    "Stateful",
    "Step",
    "UnsupportedError",
    "Value",
    "Verdict",
    "Work",
    "WorkTensor",
    "bounds",
    "dim",
    "dims",
    "load",
    "parse",
    "prove",
    "simplify",
]
