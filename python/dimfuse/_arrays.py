"""What a call needs from the library that its tensors come from: DLPack, new tensors, and the current stream."""

import math
import struct
import sys
from collections.abc import Iterable
from typing import Any

from ._errors import ArgumentError

_SCALAR_FORMATS = {"bool": "?", "f16": "e", "f32": "f", "f64": "d", "bf16": "f"}
_SCALAR_FORMATS |= dict(zip(("i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64"), "bhiqBHIQ", strict=True))
_LONG_PREFIXES = {"bool": "bool", "bf": "bfloat", "f": "float", "i": "int", "u": "uint"}
_LEGACY_STREAM = 1  # DLPack's name for the stream that CUDA calls 0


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


class Arrays:
    """Any library with DLPack."""

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal

    def stream(self) -> int:
        return 0

    def capsule(self, tensor: Any, stream: int) -> Any:
        if not hasattr(tensor, "__dlpack__"):
            raise TypeError(f"a tensor needs __dlpack__, which {type(tensor).__name__} lacks")
        ordering = {} if tensor.__dlpack_device__()[0] == 1 else {"stream": stream or _LEGACY_STREAM}
        try:
            return tensor.__dlpack__(max_version=(1, 0), **ordering)
        except TypeError:  # it predates versions
            return tensor.__dlpack__(**ordering)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        raise ArgumentError("only NumPy, CuPy and PyTorch are known to make tensors: give Plan.compile an `empty`")


class _NumPy(Arrays):
    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        if dtype == "bf16":
            raise ArgumentError("an output is bf16, which NumPy lacks: cast it in the graph")
        return sys.modules["numpy"].empty(shape, long_name(dtype))


class _CuPy(Arrays):
    def stream(self) -> int:
        return sys.modules["cupy"].cuda.get_current_stream().ptr

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        return sys.modules["cupy"].empty(shape, long_name(dtype))


class _PyTorch(Arrays):
    def stream(self) -> int:
        return 0 if self.ordinal < 0 else sys.modules["torch"]._C._cuda_getCurrentRawStream(self.ordinal)

    def capsule(self, tensor: Any, stream: int) -> Any:
        torch = sys.modules["torch"]
        if isinstance(tensor, torch.Tensor):
            return torch.to_dlpack(tensor.resolve_neg())
        return super().capsule(tensor, stream)

    def empty(self, shape: tuple[int, ...], dtype: str) -> Any:
        torch = sys.modules["torch"]
        return torch.empty(
            shape, dtype=getattr(torch, long_name(dtype)), device="cpu" if self.ordinal < 0 else self.ordinal
        )


_BY_PACKAGE = {"numpy": _NumPy, "cupy": _CuPy, "torch": _PyTorch}


def library_of(tensors: Iterable[Any], ordinal: int) -> Arrays:
    """That of the first tensor from a known one."""
    packages = (kind.__module__.partition(".")[0] for tensor in tensors for kind in type(tensor).__mro__)
    return next((_BY_PACKAGE[name] for name in packages if name in _BY_PACKAGE), Arrays)(ordinal)
