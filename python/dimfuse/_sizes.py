"""Ranges of sizes, as the library takes them."""

import sys
from collections.abc import Mapping
from typing import Any, TypeAlias

from . import _declarations as c
from . import _native
from ._errors import ArgumentError
from ._library import encode, integer

Sizes: TypeAlias = int | range


def size_ranges(dims: Mapping[str, Sizes]) -> Any:
    """An array of `df_size_range`, which keeps its names alive."""
    ranges = []
    for name, sizes in dims.items():
        if isinstance(sizes, range) and (not sizes or sizes.step != 1):
            raise ArgumentError(f"the sizes of {name} are {sizes}: a range must not be empty, or have a step")
        least, most = (sizes[0], sizes[-1]) if isinstance(sizes, range) else (sizes, sizes)
        ranges.append((encode(name), integer(least), integer(most)))
    return (c.df_size_range * len(ranges))(*ranges)


def progress() -> int | None:
    """The function that counts kernels on standard error as they compile, if that is a terminal."""
    return _native.SHOW_PROGRESS if sys.stderr and sys.stderr.isatty() else None
