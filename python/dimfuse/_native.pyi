from collections.abc import Callable
from typing import Any

_Allocate = Callable[[int], Any]  # gives a DLPack capsule of so many bytes
_Layout = tuple[tuple[int, ...], str]  # shape and type

class Runner:
    """Calls of a `df_executable`, which it takes over, from any number of threads."""

    def __init__(
        self, executable: int, graph: int, inputs: int, outputs: int, ordinal: int, fail: Callable[[int, bytes], None]
    ) -> None: ...
    def launch(self, stream: int, allocate: _Allocate, *arguments: float) -> None:
        """Takes each input, then each output: a tensor's address, which is trusted, or an f64 or i64 host scalar."""

    def call(
        self,
        stream: int,
        allocate: _Allocate,
        inputs: tuple[Any, ...],
        make_outputs: Callable[[tuple[_Layout, ...]], tuple[Any, ...]],
        only_prepare: bool,
    ) -> None:
        """Takes DLPack capsules, and bytes for host scalars."""

    def check(self, stream: int) -> None: ...
