from collections.abc import Callable
from typing import Any

_Allocate = Callable[[int], Any]  # gives a DLPack capsule of so many bytes
_Layout = tuple[tuple[int, ...], str]  # shape and type

SHOW_PROGRESS: int  # the address of a `progress` function, which writes to standard error
WRITE: int  # and of a `write` function, whose `user` points to two ints: a file descriptor, and room for errno

class Runner:
    """Calls of a `df_executable`, which it takes over, from any number of threads."""

    def __init__(
        self,
        executable: int,
        device: int,
        graph: int,
        inputs: int,
        outputs: int,
        ordinal: int,
        fail: Callable[[int, bytes], None],
    ) -> None: ...
    def launch(self, stream: int, allocate: _Allocate, *arguments: float) -> None:
        """Takes each input, then each output: a tensor's address, which is trusted, or an f64 or i64 host scalar.

        More such rows make a batch, whose host scalars are those of the first.
        """

    def call(
        self,
        stream: int,
        inputs: tuple[Any, ...],
        provide: Callable[[tuple[_Layout, ...], int], tuple[Any, Any, bool]],
        only_prepare: bool,
    ) -> None:
        """Takes DLPack capsules, and bytes for host scalars.

        `provide` is told the outputs and the workspace's bytes. It gives their capsules, and whether to wait. A new
        output that is dense may be its address instead, which is trusted.
        """

    def execute(
        self,
        stream: int,
        inputs: tuple[Any, ...],
        supply: Callable[[int, tuple[int, ...], str], Any],
        must_wait: Callable[[], bool],
    ) -> None:
        """The same where data decide sizes. `supply` gives, and holds, the capsule of an output or a DF_TEMPORARY."""

    def step(
        self,
        stream: int,
        inputs: tuple[Any, ...],
        supply: Callable[[int, tuple[int, ...], str], Any],
        must_wait: Callable[[], bool],
        targets: bytes,
        records: bytes,
        block: Any,
    ) -> tuple[bytes, int]:
        """As `execute`, where `targets` has an int for each output: the input that it feeds, or -1.

        Such outputs go into the capsule `block`, if there is one, as far as it has room. Returns their records, and the
        room that they all need. `records` has one for each output: zeros, one of `new_room`, or the last step's.
        """

    def new_room(self, output: int, capsule: Any, axis: int, length: int) -> bytes:
        """The record of an output that grows within a dense tensor, and so far has that length along the axis."""

    def prepare_range(self, count: int, ranges: int, shows_progress: bool) -> None:
        """Takes the address of an array of `df_size_range`."""

    def check(self, stream: int) -> None: ...
