"""An exception for each status of the library."""

from typing import NoReturn

from . import _declarations as c


class Error(Exception):
    """Any failure that dimfuse reports."""


class ArgumentError(Error, ValueError):
    """A value that the function does not take, such as one of another graph or on another device."""


class FormatError(Error, ValueError):
    """Text or a file that does not parse."""


class ShapeError(Error, ValueError):
    """Shapes, types or constraints that do not agree."""


class UnsupportedError(Error, NotImplementedError):
    """Valid, but not something that dimfuse does."""


class LimitError(Error, OverflowError):
    """Past a documented limit, or an overflow."""


class FileError(Error, OSError):
    """A file cannot be read or written."""


class DeviceError(Error, RuntimeError):
    """No GPU, or CUDA reported an error."""


class GatherError(Error, IndexError):
    """A gather index was out of range."""


_BY_STATUS: dict[int, type[Exception]] = {
    c.DF_ERROR_MEMORY: MemoryError,
    c.DF_ERROR_ARGUMENT: ArgumentError,
    c.DF_ERROR_FORMAT: FormatError,
    c.DF_ERROR_SHAPE: ShapeError,
    c.DF_ERROR_UNSUPPORTED: UnsupportedError,
    c.DF_ERROR_LIMIT: LimitError,
    c.DF_ERROR_IO: FileError,
    c.DF_ERROR_DEVICE: DeviceError,
    c.DF_ERROR_INDEX: GatherError,
}


def fail(status: int, message: bytes) -> NoReturn:
    raise _BY_STATUS.get(status, Error)(message.decode(errors="replace"))
