"""Dim expressions, conditions on them, and proofs.

A dim lives in a scope: that of its graph, or of the `dims` call that made it. A symbol is known by its name, so a dim
of one scope enters another as text.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from . import _declarations as c
from ._errors import ShapeError
from ._library import Context, decode, encode, integer, library, own, read_array

DimLike: TypeAlias = "Dim | int | str"
Truth: TypeAlias = Literal["always", "never", "sometimes", "unknown"]

_TRUTHS: dict[int, Truth] = {
    c.DF_ALWAYS: "always",
    c.DF_NEVER: "never",
    c.DF_SOMETIMES: "sometimes",
    c.DF_UNKNOWN: "unknown",
}


class Scope:
    """The outermost scope of an analysis, to which it takes over one reference."""

    def __init__(self, context: Context, analysis: int) -> None:
        self.context = context
        self.handle = library.df_analysis_scope(own(self, library.df_analysis_free, context.check(analysis)))

    @staticmethod
    def private() -> Scope:
        context = Context()
        return Scope(context, library.df_analysis_new(context.handle, -1))  # DF_NO_PROGRAM

    def call(self, function: Any, *arguments: Any) -> Any:
        return self.context.check(function(self.handle, *arguments))

    def dim(self, dim: DimLike) -> int:
        if isinstance(dim, Dim) and dim._scope is self:
            return dim._handle
        if isinstance(dim, Dim | str):
            return self.call(library.df_dim_parse, encode(str(dim)))
        return self.call(library.df_dim_constant, integer(dim))

    def condition(self, condition: Condition | str) -> int:
        if isinstance(condition, Condition) and condition._scope is self:
            return condition._handle
        return self.call(library.df_condition_parse, encode(str(condition)))

    def prove(self, claim: Condition | str, given: Iterable[Condition | str] | str, lookup: Any = None) -> Answer:
        conditions = given if isinstance(given, str) else ", ".join(map(str, given))
        text = f"{claim} given {conditions}" if conditions else str(claim)
        address = self.call(library.df_prove_claim, encode(text), lookup, None)
        found = c.df_answer.from_address(address)
        symbols = [decode(name) for name in read_array(found.symbols, found.symbol_count, ctypes.c_char_p)]
        true_at, false_at = (
            dict(zip(symbols, read_array(values, len(symbols), ctypes.c_int64), strict=True))
            for values in (found.true_at, found.false_at)
        )
        answer = Answer(_TRUTHS[found.truth], decode(found.text), true_at, false_at)
        library.df_answer_free(address)
        return answer


def _function(name: str, reflected: bool = False) -> Callable[[Dim, DimLike], Dim]:
    def method(self: Dim, other: DimLike) -> Dim:
        operands = self._handle, self._scope.dim(other)
        function = getattr(library, f"df_dim_{name}")
        return Dim(self._scope, self._scope.call(function, *operands[:: -1 if reflected else 1]))

    return method


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Dim, Dim | int], Dim]:
    """An operator leaves any other operand, such as a value, to its own reflected one."""
    function = _function(name, reflected)
    return lambda self, other: function(self, other) if isinstance(other, Dim | int) else NotImplemented


def _comparison(comparison: int) -> Callable[[Dim, object], Condition]:
    def method(self: Dim, other: object) -> Condition:
        if not isinstance(other, Dim | int):
            return NotImplemented
        scope = self._scope
        return Condition(scope, scope.call(library.df_condition_compare, self._handle, comparison, scope.dim(other)))

    return method


class Dim:
    """An integer expression over symbols, which stand for any integer from 0 up. Comparing gives a `Condition`."""

    def __init__(self, scope: Scope, handle: int) -> None:
        self._scope, self._handle = scope, handle

    __add__, __radd__ = _arithmetic("add"), _arithmetic("add", reflected=True)
    __sub__, __rsub__ = _arithmetic("sub"), _arithmetic("sub", reflected=True)
    __mul__, __rmul__ = _arithmetic("mul"), _arithmetic("mul", reflected=True)
    __mod__, __rmod__ = _arithmetic("mod"), _arithmetic("mod", reflected=True)
    __floordiv__, __rfloordiv__ = _arithmetic("floordiv"), _arithmetic("floordiv", reflected=True)
    ceildiv, broadcast = _function("ceildiv"), _function("broadcast")
    min, max = _function("min"), _function("max")
    __eq__, __ne__ = _comparison(c.DF_EQ), _comparison(c.DF_NE)  # type: ignore[assignment]
    __lt__, __le__ = _comparison(c.DF_LT), _comparison(c.DF_LE)
    __gt__, __ge__ = _comparison(c.DF_GT), _comparison(c.DF_GE)

    def __neg__(self) -> Dim:
        return 0 - self

    @property
    def constant(self) -> int | None:
        """The number that the dim is, if it is one."""
        number = ctypes.c_int64()
        return number.value if library.df_dim_is_constant(self._handle, ctypes.byref(number)) else None

    def __hash__(self) -> int:
        return hash(str(self) if self.constant is None else self.constant)

    def __repr__(self) -> str:
        return decode(self._scope.call(library.df_dim_text, self._handle))


class Condition:
    """A comparison of dims, or several joined by `&` and `|`. It has a truth value only where one is proved."""

    def __init__(self, scope: Scope, handle: int) -> None:
        self._scope, self._handle = scope, handle

    def _join(self, function: Any, other: Condition) -> Condition:
        return Condition(self._scope, self._scope.call(function, self._handle, self._scope.condition(other)))

    def __and__(self, other: Condition) -> Condition:
        return self._join(library.df_condition_and, other)

    def __or__(self, other: Condition) -> Condition:
        return self._join(library.df_condition_or, other)

    @property
    def truth(self) -> Truth:
        """Under the facts of the graph that its dims came from."""
        return _TRUTHS[self._scope.call(library.df_prove, self._handle)]

    def __bool__(self) -> bool:
        truth = self.truth
        if truth not in ("always", "never"):
            raise ShapeError(f"{self} is not decided, so it has no truth value: ask its .truth, or dimfuse.prove")
        return truth == "always"

    def __repr__(self) -> str:
        return decode(self._scope.call(library.df_condition_text, self._handle))


@dataclass(frozen=True)
class Answer:
    """What came of a claim. It is true if the claim always holds; `sometimes` comes with a witness each way."""

    truth: Truth
    text: str = field(repr=False)
    true_at: dict[str, int]
    false_at: dict[str, int]

    def __bool__(self) -> bool:
        return self.truth == "always"

    def __str__(self) -> str:
        return self.text


def dims(names: str) -> tuple[Dim, ...]:
    """A symbol for each name, as in `B, S = dims("B S")`."""
    scope = Scope.private()
    symbols = names.replace(",", " ").split()
    return tuple(Dim(scope, scope.call(library.df_dim_symbol, encode(name))) for name in symbols)


def prove(claim: Condition | str, given: Iterable[Condition | str] | str = ()) -> Answer:
    """Judges a claim over the values where the given conditions hold. That of a graph's dims has its facts too."""
    return (claim._scope if isinstance(claim, Condition) else Scope.private()).prove(claim, given)
