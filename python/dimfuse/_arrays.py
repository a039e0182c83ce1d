"""What a call needs from the library that its tensors come from: DLPack, new tensors, and the current stream."""

import contextlib
import ctypes
import functools
import importlib
import math
import operator
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from . import _declarations as c
from ._errors import ArgumentError
from ._library import Context, library

Empty: TypeAlias = Callable[[tuple[int, ...], str], Any]
Layout: TypeAlias = tuple[tuple[int, ...], str]  # a shape and a type

_SCALAR_FORMATS = {"bool": "?", "f16": "e", "f32": "f", "f64": "d", "bf16": "f"}
_SCALAR_FORMATS |= dict(zip(("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"), "bhiqBHIQ", strict=True))
_LONG_PREFIXES = {"bool": "bool", "bf": "bfloat", "f": "float", "i": "int", "u": "uint"}
_GPU_TYPES = (2, 13)  # DLPack's kDLCUDA and kDLCUDAManaged; host memory takes no stream, even when it is pinned
_REQUIRES_GRAD = operator.attrgetter("requires_grad")
_LEGACY_STREAM = 1  # DLPack's name for the stream that CUDA calls 0


@functools.cache
def long_name(dtype: str) -> str:
    """The name that array libraries use, such as "bfloat16"."""
    prefix = dtype.rstrip("0123456789")
    return _LONG_PREFIXES[prefix] + dtype[len(prefix) :]


def scalar_bytes(name: str, number: float, dtype: str) -> bytes:
    try:
        packed = struct.pack(_SCALAR_FORMATS[dtype], number)
    except (struct.error, OverflowError) as error:
        raise ArgumentError(f"input {name!r} is a host scalar of type {dtype}: {error}") from None
    if dtype != "bf16":
        return packed
    (bits,) = struct.unpack("I", packed)
    return struct.pack("H", 0x7FC0 if math.isnan(number) else (bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@dataclass(frozen=True)
class Memory:
    """A dense tensor of dimfuse's own, as an opaque op gets it. To CuPy and PyTorch it is a vector of bytes."""

    device: int  # the df_device
    stream: int
    address: int
    byte_count: int
    shape: tuple[int, ...]
    dtype: str

    @property
    def type_name(self) -> str:
        return long_name(self.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"version": 2, "data": (self.address, False), "shape": (self.byte_count,), "typestr": "|u1"}


class Library:
    """Any library with DLPack. That tells nothing of its streams, so work on its tensors goes on the default one."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal

    def stream(self) -> int:
        return 0

    def is_capturing(self) -> bool:
        return False

    def capsule(self, tensor: Any, stream: int, written: bool) -> Any:
        """The stream then waits for the library's work on the tensor."""
        if not hasattr(tensor, "__dlpack__"):
            raise TypeError(f"a tensor needs __dlpack__, which {type(tensor).__name__} lacks")
        ordering = {"stream": stream or _LEGACY_STREAM} if tensor.__dlpack_device__()[0] in _GPU_TYPES else {}
        try:
            return tensor.__dlpack__(max_version=(1, 0), copy=False if written else None, **ordering)
        except TypeError:  # it predates versions
            return tensor.__dlpack__(**ordering)

    def capsules(self, tensors: Sequence[Any], stream: int) -> list[Any]:
        """The same for inputs that all have one type, on the library's own stream."""
        return [self.capsule(tensor, stream, written=False) for tensor in tensors]

    def new_capsule(self, tensor: Any, stream: int) -> Any:
        """The same for an output that `empty` has just made."""
        return self.capsule(tensor, stream, written=True)

    def note_change(self, tensor: Any) -> None:
        """Tells the library that a call has written the tensor."""

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        raise ArgumentError("only NumPy, CuPy and PyTorch are known to make tensors: give Plan.compile an `empty`")

    def new_outputs(self, layouts: Sequence[Layout], stream: int) -> tuple[list[Any], list[Any]]:
        """Dense tensors, and the capsule or the address of each."""
        tensors = [self.empty(*layout) for layout in layouts]
        return tensors, [self.new_capsule(tensor, stream) for tensor in tensors]

    # An opaque op's tensors, which are copied, so that the user may keep or change them. Here they are NumPy's.

    def read(self, memory: Memory) -> Any:
        if memory.dtype == "bf16":
            raise ArgumentError("an opaque op's operand is bf16, which NumPy lacks: call with PyTorch's tensors")
        copy = importlib.import_module("numpy").empty(memory.shape, memory.type_name)
        _copy_and_wait(library.df_device_read, copy.ctypes.data, memory.address, memory)
        return copy

    def adopt(self, result: Any) -> Any:
        """As a tensor of the kind that `write` takes."""
        return importlib.import_module("numpy").asarray(result, order="C")

    def write(self, memory: Memory, result: Any) -> None:
        _copy_and_wait(library.df_device_write, memory.address, result.ctypes.data, memory)


def _copy_and_wait(function: Any, to: int, source: int, memory: Memory) -> None:
    context = Context()
    context.check(function(context.handle, memory.device, to, source, memory.byte_count, memory.stream))


class _NumPy(Library):
    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        if dtype == "bf16":
            raise ArgumentError("an output is bf16, which NumPy lacks: cast it in the graph")
        return sys.modules["numpy"].empty(shape, long_name(dtype))


class _CuPy(Library):
    def _on_device(self) -> Any:
        """CuPy takes streams and memory from its current GPU, which need not be the executable's."""
        return contextlib.nullcontext() if self.ordinal < 0 else sys.modules["cupy"].cuda.Device(self.ordinal)

    def stream(self) -> int:
        with self._on_device():
            return sys.modules["cupy"].cuda.get_current_stream().ptr

    def is_capturing(self) -> bool:
        with self._on_device():
            return sys.modules["cupy"].cuda.get_current_stream().is_capturing()

    def capsule(self, tensor: Any, stream: int, written: bool) -> Any:
        with self._on_device():
            return super().capsule(tensor, stream, written)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        with self._on_device():
            return sys.modules["cupy"].empty(shape, long_name(dtype))

    def _view(self, memory: Memory) -> Any:
        return sys.modules["cupy"].asarray(memory).view(memory.type_name).reshape(memory.shape)

    def read(self, memory: Memory) -> Any:
        with self._on_device():
            return self._view(memory).copy() if memory.byte_count else self.empty(memory.shape, memory.dtype)

    def adopt(self, result: Any) -> Any:
        with self._on_device():
            return sys.modules["cupy"].asarray(result)

    def write(self, memory: Memory, result: Any) -> None:
        with self._on_device():
            self._view(memory)[...] = result


class _PyTorch(Library):
    def stream(self) -> int:
        return 0 if self.ordinal < 0 else sys.modules["torch"]._C._cuda_getCurrentRawStream(self.ordinal)

    def is_capturing(self) -> bool:
        cuda = sys.modules["torch"].cuda
        with cuda.device(self.ordinal):
            return cuda.is_current_stream_capturing()

    def capsule(self, tensor: Any, stream: int, written: bool) -> Any:
        """DLPack passes memory alone, and a tensor of PyTorch's may be more than that."""
        torch = sys.modules["torch"]
        if tensor.requires_grad and torch.is_grad_enabled():
            raise ArgumentError(
                "a tensor requires a gradient, which a direct call would lose: detach it, call under torch.no_grad(), "
                'or use torch.compile(backend="dimfuse")'
            )
        forward = torch.autograd.forward_ad
        if forward._current_level >= 0 and forward.unpack_dual(tensor).tangent is not None:
            raise ArgumentError("a tensor has a forward-mode tangent, which a direct call would lose: detach it")
        if tensor.is_neg() or tensor._is_zerotensor():
            if written:
                raise ArgumentError("an output is a negated view or a zero tensor, whose memory is not its value")
            tensor = torch.empty_like(tensor).copy_(tensor)
        if tensor.is_cuda and stream != self.stream():
            with torch.cuda.device(tensor.device):
                return super().capsule(tensor.detach(), stream, written)
        return torch.to_dlpack(tensor)

    def capsules(self, tensors: Sequence[Any], stream: int) -> list[Any]:
        """Asks each question of all the tensors at once, which keeps the interpreter out of the loop."""
        torch, kind = sys.modules["torch"], type(tensors[0])
        if (
            torch.autograd.forward_ad._current_level >= 0
            or (torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, tensors)))
            or any(map(kind.is_neg, tensors))
            or any(map(kind._is_zerotensor, tensors))
        ):
            return super().capsules(tensors, stream)
        return list(map(torch.to_dlpack, tensors))

    def new_outputs(self, layouts: Sequence[Layout], stream: int) -> tuple[list[Any], list[Any]]:
        """`empty_like` has the fewest arguments to parse."""
        torch, last = sys.modules["torch"], None
        tensors: list[Any] = []
        for layout in layouts:
            tensors.append(torch.empty_like(tensors[-1]) if layout is last else self.empty(*layout))
            last = layout
        return tensors, list(map(torch.Tensor.data_ptr, tensors))

    def new_capsule(self, tensor: Any, stream: int) -> Any:
        return sys.modules["torch"].to_dlpack(tensor)

    def note_change(self, tensor: Any) -> None:
        """So that autograd refuses a backward pass that had saved it."""
        sys.modules["torch"].autograd.graph.increment_version(tensor)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(
            shape, dtype=getattr(torch, long_name(dtype)), device="cpu" if self.ordinal < 0 else self.ordinal
        )

    def _view(self, memory: Memory) -> Any:
        torch = sys.modules["torch"]
        if self.ordinal < 0:
            raw = torch.frombuffer((ctypes.c_char * memory.byte_count).from_address(memory.address), dtype=torch.uint8)
        else:
            raw = torch.as_tensor(memory, device=torch.device("cuda", self.ordinal))
        return raw.view(getattr(torch, memory.type_name)).view(memory.shape)

    def read(self, memory: Memory) -> Any:
        return self._view(memory).clone() if memory.byte_count else self.empty(memory.shape, memory.dtype)

    def adopt(self, result: Any) -> Any:
        return sys.modules["torch"].as_tensor(result).detach()

    def write(self, memory: Memory, result: Any) -> None:
        self._view(memory).copy_(result)


_BY_PACKAGE = {"numpy": _NumPy, "cupy": _CuPy, "torch": _PyTorch}


@functools.lru_cache
def _library_of(kind: type, ordinal: int) -> Library:
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), Library)(ordinal)


class Exchange:
    """The tensors of one call. The first known library among them gives the stream, and makes the new ones."""

    def __init__(self, tensors: Iterable[Any], ordinal: int) -> None:
        libraries = (self._library(tensor) for tensor in tensors)
        self._ordinal, self._has_stranger = ordinal, False
        self.leader = next((each for each in libraries if type(each) is not Library), Library(ordinal))
        self.stream = self.leader.stream()

    def _library(self, tensor: Any) -> Library:
        kind: type = type(tensor)
        return _library_of(kind, self._ordinal)

    def capsule(self, tensor: Any, written: bool = False) -> Any:
        owner = self._library(tensor)
        self._has_stranger |= type(owner) is Library or type(owner) is not type(self.leader)
        return owner.capsule(tensor, self.stream, written)

    def capsules(self, tensors: Sequence[Any]) -> list[Any]:
        if len(set(map(type, tensors))) != 1 or type(self._library(tensors[0])) is not type(self.leader):
            return [self.capsule(tensor) for tensor in tensors]
        self._has_stranger |= type(self.leader) is Library
        return self.leader.capsules(tensors, self.stream)

    def note_change(self, tensor: Any) -> None:
        self._library(tensor).note_change(tensor)

    @property
    def must_wait(self) -> bool:
        """DLPack orders a producer's work before ours, and nothing after it. So a library that does not follow our
        stream could read a result early, or free or change a tensor under the kernels. A capture runs nothing."""
        return self._ordinal < 0 or (self._has_stranger and not self.leader.is_capturing())


@dataclass
class KeptWorkspace:
    """For calls that follow each other on one stream. While its address stays, so do a CUDA graph's nodes."""

    tensor: Any = None
    byte_count: int = 0

    def fit(self, byte_count: int, empty: Empty) -> Any:
        """It lets go of a prompt's large one."""
        if not byte_count <= self.byte_count <= 4 * byte_count:
            self.tensor, self.byte_count = None, 0
            self.tensor = empty((byte_count + byte_count // 4,), "u8")
            self.byte_count = byte_count + byte_count // 4
        return self.tensor


class Supply:
    """The outputs and the workspace of one call. It holds each tensor's capsule until the call is over.

    Without an `empty` of the user's, the leading library makes them.
    """

    def __init__(
        self,
        exchange: Exchange,
        empty: Empty | None,
        outputs: list[Any],
        all_new: bool = False,
        kept: KeptWorkspace | None = None,
    ) -> None:
        """`all_new` says that no output is given, and that all are dense. `kept` serves as the first temporary."""
        self._kept = kept
        self._exchange, self._empty, self.outputs, self._all_new = exchange, empty, outputs, all_new
        self._capsules: list[Any] = []
        self.was_asked = False

    def one(self, index: int, shape: tuple[int, ...], dtype: str) -> Any:
        exchange, tensor = self._exchange, None if index == c.DF_TEMPORARY else self.outputs[index]
        if index == c.DF_TEMPORARY and self._kept:
            tensor, self._kept = self._kept.fit(shape[0], self._empty or exchange.leader.empty), None
        if tensor is None and not self._empty:
            tensor = exchange.leader.empty(shape, dtype)
            capsule = exchange.leader.new_capsule(tensor, exchange.stream)
        else:
            tensor = self._empty(shape, dtype) if tensor is None and self._empty else tensor
            capsule = exchange.capsule(tensor, written=True)
        if index != c.DF_TEMPORARY:
            self.outputs[index] = tensor
        self._capsules.append(capsule)
        return capsule

    def all(self, layouts: Sequence[Layout], workspace_bytes: int) -> tuple[Any, Any, bool]:
        self.was_asked = True
        # Before the outputs, which would take its place in a caching allocator.
        workspace = self.one(c.DF_TEMPORARY, (workspace_bytes,), "u8") if workspace_bytes else None
        if self._all_new and not self._empty:
            self.outputs, outputs = self._exchange.leader.new_outputs(layouts, self._exchange.stream)
        else:
            outputs = [self.one(index, *layout) for index, layout in enumerate(layouts)]
        return tuple(outputs), workspace, self._exchange.must_wait
