"""The C API through ctypes. The interpreter's lock is held throughout, so no two calls overlap."""

import ctypes
import operator
import weakref
from collections.abc import Iterable
from typing import Any, NoReturn, TypeVar

from . import _declarations as c
from . import _native
from ._errors import ArgumentError, LimitError, fail


class _Library(ctypes.CDLL):
    def __getattr__(self, name: str) -> Any:
        function = super().__getattr__(name)
        function.restype, function.argtypes = c.FUNCTIONS[name]
        return function


class _LockedLibrary(_Library, ctypes.PyDLL):
    pass


library: Any = _LockedLibrary(_native.__file__)
unlocked_library: Any = _Library(_native.__file__)  # for long work on objects that no other thread has


def own(owner: object, free: Any, handle: int) -> int:
    """Frees the handle when its owner is collected. At exit it is left, since CUDA may be gone already."""
    weakref.finalize(owner, free, handle).atexit = False
    return handle


class Local:
    """An object that holds the library's addresses, which mean nothing once they are freed or in another process."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(f"a dimfuse {type(self).__name__} cannot be copied or pickled: do that to its Graph")


_Frozen = TypeVar("_Frozen", bound="Frozen")


class Frozen(Local):
    """One that never changes, and so is its own copy, as a function is."""

    def __copy__(self: _Frozen) -> _Frozen:
        return self

    def __deepcopy__(self: _Frozen, _memo: object) -> _Frozen:
        return self


class Context(Local):
    """A `df_context`, whose failures become exceptions."""

    def __init__(self) -> None:
        handle = library.df_context_new(None)
        if not handle:
            raise MemoryError
        self.handle = own(self, library.df_context_free, handle)

    def check(self, result: Any) -> Any:
        """The result of a call that has just been made, unless that failed."""
        if status := library.df_context_status(self.handle):
            message = library.df_context_message(self.handle)
            library.df_context_clear(self.handle)
            fail(status, message)
        return result

    def take_text(self, string: int) -> str:
        """The same for a string that is the caller's."""
        text = decode(ctypes.string_at(self.check(string)))
        library.df_string_free(self.handle, string)
        return text


def encode(text: str) -> bytes:
    if "\0" in text:
        raise ArgumentError(f"{text!r} holds a null character")
    return text.encode(errors="surrogateescape")


def decode(text: bytes) -> str:
    return text.decode(errors="surrogateescape")


def integer(number: int, bits: int = 64) -> int:
    """ctypes would wrap a number that does not fit."""
    number = operator.index(number)
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise LimitError(f"{number} does not fit in {bits} bits")
    return number


def array(items: Iterable[Any], kind: Any = ctypes.c_void_p) -> Any:
    listed = list(items)
    return (kind * len(listed))(*listed)


def read_array(address: int, count: int, kind: Any = ctypes.c_void_p) -> list[Any]:
    return list((kind * count).from_address(address)) if count > 0 else []


def options(struct: Any, **fields: Any) -> Any:
    """A pointer to a struct that starts with its size."""
    return ctypes.pointer(struct(size=ctypes.sizeof(struct), **fields))
