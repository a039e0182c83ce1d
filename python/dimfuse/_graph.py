"""Graphs: loading one, building one, and asking about its shapes."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import math
import numbers
import os
import re
import uuid
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol

from . import _declarations as c
from . import _native
from ._dims import Answer, Condition, Dim, DimLike, Scope
from ._errors import ArgumentError
from ._executable import cuda_folders
from ._library import Context, array, decode, encode, integer, library, options, own, read_array
from ._plan import Plan
from ._sizes import Sizes, progress, size_ranges
from ._value import Operand, Value, dtype_number

_LOOKUP = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)

# The magnitudes that round to 0 and to an infinity.
_REAL_RANGES = {
    "f16": (2.0**-25, 2.0**16 - 2.0**4),
    "bf16": (2.0**-134, 2.0**128 - 2.0**119),
    "f32": (2.0**-150, 2.0**128 - 2.0**103),
}

# The type of the work where a dim meets a value of a type that may not hold it.
_WIDER = dict.fromkeys(("f16", "bf16"), "f32") | dict.fromkeys(("i8", "i16", "i32", "u8", "u16", "u32"), "i64")


def _holds(dtype: str, number: float) -> bool:
    """A real type may round a number, but not to 0 or to an infinity. An integer type must keep it as it is."""
    if dtype in _REAL_RANGES and 0 < abs(float(number)) < math.inf:
        return _REAL_RANGES[dtype][0] < abs(float(number)) < _REAL_RANGES[dtype][1]
    if not re.fullmatch(r"bool|[iu]\d+", dtype):
        return True
    bits = 1 if dtype == "bool" else int(dtype[1:])
    lowest = -(1 << bits - 1) if dtype[0] == "i" else 0
    return lowest <= number < lowest + (1 << bits) and number == int(number)


@dataclass(frozen=True)
class _LoadOptions:
    """Those of `df_load_options` that `load` takes."""

    assume: tuple[str, ...]
    inputs: tuple[str, ...] = ()
    pins: tuple[str, ...] = ()
    cache_room: int = 0


@dataclass(frozen=True)
class _Reading:
    """How a graph was loaded. The text of an ONNX model's says neither what is only presumed nor its other outcomes."""

    options: _LoadOptions
    folder: str | None  # of the external data
    saved: str | None  # the path of a .dfx file, which alone has its weights and kernels
    counts: tuple[int, ...]  # of its inputs, outputs and names, when it was read
    assumed_since: tuple[str, ...] = ()


class Graph:
    """A tensor program with symbolic sizes. It prints as .df text. It is for one thread at a time."""

    _reading: _Reading | None = None

    def __init__(self) -> None:
        context = Context()
        self._adopt(context, library.df_graph_new(context.handle))

    def _adopt(self, context: Context, handle: int) -> Graph:
        self._context = context
        self._handle = own(self, library.df_graph_free, context.check(handle))
        self._scope = Scope(context, library.df_analysis_retain(library.df_graph_analysis(handle)))
        return self

    def _call(self, function: Any, *arguments: Any) -> Any:
        return self._context.check(function(self._handle, *arguments))

    def _build(self, function: Any, *arguments: Any) -> Value:
        return Value(self, self._call(function, *arguments))

    def _dims(self, dims: Iterable[DimLike]) -> Any:
        return array(self._scope.dim(dim) for dim in dims)

    def _strides(self, strides: Sequence[DimLike] | None, rank: int) -> Any:
        if strides is not None and len(strides) != rank:
            raise ArgumentError(f"{len(strides)} strides for a tensor of rank {rank}")
        return None if strides is None else self._dims(strides)

    def _operand(self, operand: Operand, dtype: str) -> int:
        if not isinstance(operand, Value | Dim) and not _holds(dtype, operand):
            raise ArgumentError(f"{operand} is not of type {dtype}: cast the other operand first")
        return (operand if isinstance(operand, Value) else self.constant(operand, dtype))._handle

    def _named(self, count: Any, entry: Any) -> list[Any]:
        return [c.df_named_value.from_address(entry(self._handle, i)) for i in range(count(self._handle))]

    def _by_name(self, count: Any, entry: Any) -> dict[str, Value]:
        return {decode(named.name): Value(self, named.value, named.name) for named in self._named(count, entry)}

    def _defaults(self) -> set[str]:
        """The names of an ONNX model's inputs that are constants here."""
        entries = (library.df_graph_default(self._handle, i) for i in itertools.count())
        return {decode(c.df_named_value.from_address(each).name) for each in itertools.takewhile(bool, entries)}

    # Sizes

    def _for_proofs(self) -> Graph:
        return Graph.__new__(Graph)._adopt(self._context, library.df_graph_for_proofs(self._handle))

    @functools.cached_property
    def _unannotated(self) -> Graph | None:
        """Where the twins of its dims live. None if it took no size from an annotation."""
        graph = self._for_proofs() if self._reading else self
        return None if graph._handle == self._handle else graph

    def dim(self, dim: DimLike) -> Dim:
        """The graph's own dim for a number, or for text such as "past + S"."""
        own = self._scope.take(Dim, dim)
        if self._unannotated is None or own._twin is not None or own is dim:
            return own
        return own._twinned(self._unannotated.dim(own))

    def assume(self, condition: Condition | str) -> None:
        """Makes a condition a fact, which every call of a later plan checks."""
        fact = self._scope.take(Condition, condition)
        self._call(library.df_graph_assume, fact._handle)
        if graph := vars(self).get("_unannotated"):
            graph._scope.call(library.df_assume, graph._scope.condition(fact))
        if self._reading:
            self._reading = replace(self._reading, assumed_since=(*self._reading.assumed_since, str(fact)))

    @property
    def constraints(self) -> list[Condition]:
        """What the inputs' sizes must meet."""
        count = ctypes.c_int()
        listed = self._scope.call(library.df_scope_requirements, ctypes.byref(count))
        requirements = map(c.df_requirement.from_address, read_array(listed, count.value))
        return [Condition(self._scope, each.condition) for each in requirements]

    def prove(self, claim: Condition | str, given: Iterable[Condition | str] | str = ()) -> Answer:
        """Judges a claim under the constraints. Text may name values, as in `dim(q, 1) == dim(mask, 3)`."""
        graph = self._for_proofs()

        def lookup(_user: int, name: bytes, shape: int) -> int:
            value = library.df_graph_find(graph._handle, name)
            rank = library.df_value_rank(value)
            if rank > 0:
                ctypes.memmove(shape, library.df_value_shape(value), rank * ctypes.sizeof(ctypes.c_void_p))
            return rank

        return graph._scope.prove(claim, given, _LOOKUP(lookup))

    # Inputs, outputs and names

    def input(self, name: str, dtype: str, shape: Sequence[DimLike], strides: Sequence[DimLike] | None = None) -> Value:
        """`strides` count elements. Without them the tensor is dense and row-major."""
        sizes, steps = self._dims(shape), self._strides(strides, len(shape))
        return self._build(library.df_input, encode(name), dtype_number(dtype), len(shape), sizes, steps)

    def input_scalar(self, name: str, dtype: str) -> Value:
        """A number that each call passes by value."""
        return self._build(library.df_input_scalar, encode(name), dtype_number(dtype))

    def input_dim(self, name: str, dim: DimLike) -> Value:
        """An integer that each call passes by value, to bind a symbol that no tensor's size gives."""
        return self._build(library.df_input_dim, encode(name), self._scope.dim(dim))

    def output(self, name: str, value: Value, strides: Sequence[DimLike] | None = None) -> None:
        steps = None if strides is None else self._strides(strides, value.rank)
        self._call(library.df_output, encode(name), value._handle, steps)

    def origin(self, name: str, id: int) -> None:
        """Says which of the caller's nodes the next values come from. Plans print `name` and give back `id`."""
        self._call(library.df_graph_origin, encode(name), integer(id))

    @property
    def inputs(self) -> dict[str, Value]:
        return self._by_name(library.df_graph_input_count, library.df_graph_input)

    @property
    def outputs(self) -> dict[str, Value]:
        return self._by_name(library.df_graph_output_count, library.df_graph_output)

    @property
    def values(self) -> dict[str, Value]:
        """Every value that has a name."""
        return self._by_name(library.df_graph_value_count, library.df_graph_value)

    # Values

    def constant(self, number: float | Dim, dtype: str) -> Value:
        """A value of rank 0."""
        if isinstance(number, Dim):
            return self._build(library.df_dim_as_value, self._scope.dim(number)).cast(dtype)
        if isinstance(number, numbers.Integral):
            return self._build(library.df_integer, dtype_number(dtype), integer(number))
        return self._build(library.df_real, dtype_number(dtype), float(number))

    def iota(self, length: DimLike) -> Value:
        """0, 1, ..., length - 1, as i64."""
        return self._build(library.df_iota, self._scope.dim(length))

    def elementwise(self, op: str, *operands: Operand) -> Value:
        """Any elementwise op of the .df language, such as "floor" or "fmod"."""
        typed = operands[1:] if op == "where" else operands
        dtype = next((operand.dtype for operand in typed if isinstance(operand, Value)), None)
        if dtype is None:
            raise ArgumentError(f"{op} needs a value among its operands, to give it a type: use Graph.constant")
        if dtype in _WIDER and any(isinstance(operand, Dim) for operand in typed):
            widened = [each.cast(_WIDER[dtype]) if isinstance(each, Value) else each for each in typed]
            result = self.elementwise(op, *operands[: -len(typed)], *widened)
            return result if result.dtype == "bool" else result.cast(dtype)
        handles = array(self._operand(operand, dtype) for operand in operands)
        return self._build(library.df_elementwise, encode(op), len(operands), handles)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        return self._build(library.df_concat, len(parts), array(part._handle for part in parts), integer(axis, 32))

    def plan(self) -> Plan:
        """Decides, for all sizes, which nodes share a kernel."""
        return Plan(self)

    def save(
        self, path: str | os.PathLike[str], dims: Mapping[str, Sizes] | None = None, arch: Iterable[int] | int = ()
    ) -> None:
        """Writes a .dfx file: the graph, its weights and its kernels, which run at any size with no compiler.

        `dims` has the sizes to be fast at, each a number or a `range`. `arch` is 90 for sm_90, or several such; by
        default it is that of GPU 0, or else 90. The file is replaced only once the new one is whole.
        """
        ranges = size_ranges(dims or {})
        gpus = array((integer(each, 32) for each in (arch if isinstance(arch, Iterable) else [arch])), ctypes.c_int)
        how = options(
            c.df_save_options,
            ranges=ctypes.addressof(ranges),
            range_count=len(ranges),
            architectures=ctypes.addressof(gpus),
            architecture_count=len(gpus),
            library_path=encode(":".join(cuda_folders())),
            progress=progress(),
        )
        target = os.path.realpath(path)
        if os.path.exists(target) and not os.path.isfile(target):
            raise ArgumentError(f"{os.fspath(path)} is not a regular file")
        draft = f"{target}.{uuid.uuid4().hex[:8]}.part"
        try:
            with open(draft, "xb") as file:
                state = array([file.fileno(), 0], ctypes.c_int)
                library.df_graph_save(self._handle, how, _native.WRITE, state)
                if state[1]:
                    library.df_context_clear(self._context.handle)
                    raise OSError(state[1], os.strerror(state[1]), os.fspath(path))
                self._context.check(None)
            os.replace(draft, target)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(draft)

    def clone(self) -> Graph:
        """A copy that shares the constants. Neither sees the values and facts that the other gains.

        Both are for one thread at a time, together.
        """
        clone = Graph.__new__(Graph)._adopt(self._context, library.df_graph_clone(self._handle))
        clone._reading = self._reading
        return clone

    def _counts(self) -> tuple[int, ...]:
        counters = library.df_graph_input_count, library.df_graph_output_count, library.df_graph_value_count
        return tuple(count(self._handle) for count in counters)

    def _model(self) -> bytes:
        length = ctypes.c_size_t()
        address = self._call(library.df_shapes_onnx, ctypes.byref(length))
        model = bytes((ctypes.c_char * length.value).from_address(address))
        library.df_string_free(self._context.handle, address)
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy shares nothing. It is read from the ONNX model if the graph is still that, and else from its text."""
        if self._reading and self._reading.counts == self._counts():
            if self._reading.saved:
                return _read_again, (b"", self._reading)
            with contextlib.suppress(ArgumentError):  # it was a .df file
                return _read_again, (self._model(), self._reading)
        return parse, (str(self),)

    def __str__(self) -> str:
        return self._context.take_text(library.df_graph_text(self._handle))

    def __repr__(self) -> str:
        return f"<Graph from {self.inputs} to {self.outputs}>"


def _texts(items: Iterable[object] | str) -> tuple[str, ...]:
    return (items,) if isinstance(items, str) else tuple(map(str, items))


def _pin(name: str, value: Any) -> str:
    return f"{name}={value.tolist() if hasattr(value, 'tolist') else value}"


def _read(function: Any, source: tuple[Any, ...], given: _LoadOptions) -> Graph:
    conditions, names, pins = (
        array(map(encode, texts), ctypes.c_char_p) for texts in (given.assume, given.inputs, given.pins)
    )
    how = options(
        c.df_load_options,
        assumptions=ctypes.addressof(conditions),
        assumption_count=len(conditions),
        given_inputs=ctypes.addressof(names),
        given_input_count=len(names),
        pins=ctypes.addressof(pins),
        pin_count=len(pins),
        cache_room=integer(given.cache_room),
    )
    context = Context()
    return Graph.__new__(Graph)._adopt(context, function(context.handle, *source, how))


def _read_again(model: bytes, reading: _Reading) -> Graph:
    if reading.saved:
        graph = _read(library.df_graph_load, (encode(reading.saved),), reading.options)
    else:
        source = model, len(model), reading.folder and encode(reading.folder)
        graph = _read(library.df_graph_from_onnx, source, reading.options)
    graph._reading = replace(reading, counts=graph._counts(), assumed_since=())
    for condition in reading.assumed_since:
        graph.assume(condition)
    return graph


def _is_saved(path: str | os.PathLike[str]) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        return file.read(8) == b"dimfuse\0"


class _Model(Protocol):
    def SerializeToString(self) -> bytes: ...


def load(
    path: str | os.PathLike[str] | bytes | bytearray | memoryview | _Model,
    assume: Iterable[Condition | str] | str = (),
    inputs: Iterable[str] | str = (),
    cache_room: int = 0,
    pins: Mapping[str, Any] | None = None,
) -> Graph:
    """Reads an ONNX model, or a .df or .dfx file. In place of a path it takes a model's bytes, or a `ModelProto`.

    What is assumed holds from the first node on. `inputs` names those that have a default and will be given a tensor.
    With `cache_room`, an ONNX model's caches have the strides of that length, and can grow to it in place.
    `pins` makes inputs constants, such as one that decides a branch: each is a number, a bool, a list or an array.
    """
    pinned = tuple(itertools.starmap(_pin, (pins or {}).items()))
    given, folder, saved = _LoadOptions(_texts(assume), _texts(inputs), pinned, cache_room), None, None
    if isinstance(path, str | os.PathLike):
        graph = _read(library.df_graph_load, (encode(os.fspath(path)),), given)
        folder = os.path.realpath(os.path.dirname(path))
        saved = os.path.realpath(path) if _is_saved(path) else None
    else:
        content = bytes(path) if isinstance(path, bytes | bytearray | memoryview) else path.SerializeToString()
        graph = _read(library.df_graph_from_onnx, (content, len(content), None), given)
    graph._reading = _Reading(given, folder, saved, graph._counts())
    return graph


def parse(text: str, assume: Iterable[Condition | str] | str = ()) -> Graph:
    """Reads .df text."""
    return _read(library.df_graph_parse, (encode(text),), _LoadOptions(_texts(assume)))
