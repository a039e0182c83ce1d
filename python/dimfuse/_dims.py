"""Dim expressions, conditions on them, and questions about both.

A dim lives in a scope: that of its graph, or of the `dims` call that made it. A symbol is known by its name, so a dim
of one scope enters another as text. What comes from SymPy, PyTorch or a pickle brings facts along. Those stay with it,
and with whatever is made from it, and never become facts of a scope.

A size that an ONNX file's annotations may have given has a twin: the same size in the graph that is read without them.
Arithmetic is done on both, and proofs are about the twin.
"""

from __future__ import annotations

import ctypes
import functools
import math
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from . import _declarations as c
from ._errors import ArgumentError, Error, ShapeError
from ._library import Context, Frozen, Local, array, decode, encode, integer, library, own, read_array
from ._portable import NO_FACTS, Facts, Portable, related

# Either may also be SymPy's, or a SymInt or a SymBool.
DimLike: TypeAlias = "Dim | int | str"
ConditionLike: TypeAlias = "Condition | bool | str"
Given: TypeAlias = "Iterable[ConditionLike] | ConditionLike"
Truth: TypeAlias = Literal["always", "never", "sometimes", "unknown"]

_Result = TypeVar("_Result")
_TRUTHS: dict[int, Truth] = {
    c.DF_ALWAYS: "always",
    c.DF_NEVER: "never",
    c.DF_SOMETIMES: "sometimes",
    c.DF_UNKNOWN: "unknown",
}
_NO_BOUNDS = {-(2**63): -math.inf, 2**63 - 1: math.inf}


def _is_foreign(value: object) -> bool:
    """Whether it is SymPy's or PyTorch's. Neither is imported to find out."""
    sympy, torch = sys.modules.get("sympy"), sys.modules.get("torch")
    is_sympys = sympy is not None and isinstance(value, sympy.Basic)
    return is_sympys or (torch is not None and isinstance(value, torch.SymInt | torch.SymBool))


@functools.lru_cache(maxsize=4096)
def _is_readable(condition: str) -> bool:
    try:
        Scope.private().condition(condition)
    except Error:
        return False
    return True


def _portable(value: Any) -> Portable:
    if isinstance(value, _Expression):
        return value._portable()
    if isinstance(value, str | bool):
        return Portable(str(value))
    if not _is_foreign(value):
        return Portable(str(integer(value)))
    from . import _sympy

    return _sympy.portable(value, _is_readable)


class Scope(Local):
    """The outermost scope of an analysis, to which it takes over one reference."""

    def __init__(self, context: Context, analysis: int, takes_signed: bool = False) -> None:
        self.context, self.takes_signed = context, takes_signed
        self.handle = library.df_analysis_scope(own(self, library.df_analysis_free, context.check(analysis)))

    @staticmethod
    def private() -> Scope:
        context = Context()
        return Scope(context, library.df_analysis_new(context.handle, -1), takes_signed=True)  # DF_NO_PROGRAM

    def call(self, function: Any, *arguments: Any) -> Any:
        return self.context.check(function(self.handle, *arguments))

    def declare(self, names: Iterable[str], signed: Iterable[str]) -> None:
        """Makes symbols in that order. Those that PyTorch's guards name say their own sign, and are made when read."""
        for name in filter(str.isidentifier, names):
            if name in signed and not self.takes_signed:
                raise ArgumentError(f"{name} may be negative, and a graph's symbols are from 0 up")
            if self.takes_signed:  # a graph learns of a symbol by its use, so that it can tell a misspelt one
                self.call(library.df_dim_signed_symbol if name in signed else library.df_dim_symbol, encode(name))

    def take(self, kind: type[_Kind], value: Any) -> _Kind:
        """A dim or a condition of this scope, from any that stands for one."""
        if isinstance(value, kind) and value._scope is self:
            return value
        if kind is Dim and isinstance(value, int):
            return kind(self, self.call(library.df_dim_constant, integer(value)))
        return self.read(kind, _portable(value))._twinned(value._twin if isinstance(value, kind) else None)

    def read(self, kind: type[_Kind], value: Portable) -> _Kind:
        self.declare(value.symbols, value.facts.signed)
        parse = library.df_dim_parse if kind is Dim else library.df_condition_parse
        return kind(self, self.call(parse, encode(value.text)), value.facts)

    def dim(self, dim: DimLike) -> int:
        return self.take(Dim, dim)._handle

    def condition(self, condition: ConditionLike) -> int:
        return self.take(Condition, condition)._handle

    def ask(self, function: Any, question: Portable, lookup: Any, read: Callable[[Any], _Result]) -> _Result:
        facts = question.facts
        given = [*(f"signed {name}" for name in facts.signed if name.isidentifier()), *facts.conditions]
        joint = "," if re.search(r"\bgiven\b", question.text) else " given"
        text = f"{question.text}{joint} {', '.join(given)}" if given else question.text
        address = self.call(function, encode(text), lookup, None)
        try:
            return read(c.df_answer.from_address(address))
        finally:
            library.df_answer_free(address)

    def prove(self, claim: ConditionLike, given: Given, lookup: Any = None) -> Answer:
        question = _question(_doubted(claim), map(_doubted, _each(given)))
        answer = self.ask(library.df_prove_claim, question, lookup, Answer._read)
        # A witness might break a fact that could not be read.
        return (
            Answer("unknown", "unknown", {}, {}) if answer.truth == "sometimes" and question.facts.partial else answer
        )


def _doubted(value: Any) -> Any:
    """What proofs take in its place."""
    return value._twin if isinstance(value, _Expression) and value._twin is not None else value


def _each(given: Given) -> Iterable[ConditionLike]:
    return given if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def _question(subject: Any, given: Given) -> Portable:
    """What is given joins the subject's own facts."""
    asked = _portable(subject)
    facts = asked.facts
    for each in map(_portable, _each(given)):
        facts |= each.facts | Facts((each.text,) if each.text else ())
    return Portable(asked.text, asked.symbols, facts)


def _scope_of(subject: object) -> Scope:
    return subject._scope if isinstance(subject, _Expression) else Scope.private()


def _restore(kind: type[_Kind], value: Portable, twin: _Kind | None = None) -> _Kind:
    return Scope.private().read(kind, value)._twinned(twin)


class _Expression(Frozen):
    """What dims and conditions share."""

    _twin: Any = None

    def __init__(self, scope: Scope, handle: int, facts: Facts = NO_FACTS) -> None:
        self._scope, self._handle, self._facts = scope, handle, facts

    def _twinned(self: _Kind, twin: _Kind | None) -> _Kind:
        """For one that is just made."""
        self._twin = twin
        return self

    def _apply(self, kind: type[_Kind], function: Any, *arguments: Any) -> _Kind:
        operands = [each for each in arguments if isinstance(each, _Expression)]
        facts = functools.reduce(Facts.__or__, (each._facts for each in operands))
        handles = (each._handle if isinstance(each, _Expression) else each for each in arguments)
        result = kind(self._scope, self._scope.call(function, *handles), facts)
        twin = next((each._twin for each in operands if each._twin is not None), None)
        if twin is None:
            return result
        twins = (twin._scope.take(type(a), _doubted(a)) if isinstance(a, _Expression) else a for a in arguments)
        return result._twinned(twin._apply(kind, function, *twins))

    def _fold(self, leaf: Callable[[int | str, bool], Any], join: Callable[[int, int, Any, Any], Any]) -> Any:
        """Walks the tree from its leaves up, each shared part once. `leaf` takes a number or a name, and whether that
        is signed. `join` takes a part's kind, its comparison if it is one, and what came of its operands."""
        scope = self._scope

        @functools.cache
        def visit(handle: int, is_condition: bool) -> Any:
            parts = c.df_parts()
            scope.call(
                library.df_condition_parts if is_condition else library.df_dim_parts, handle, ctypes.byref(parts)
            )
            if parts.left:
                return join(parts.kind, parts.value, visit(parts.left, True), visit(parts.right, True))
            if parts.a:
                return join(parts.kind, parts.value, visit(parts.a, False), visit(parts.b, False))
            if parts.kind == c.DF_PART_NUMBER:
                return leaf(parts.value, False)
            return leaf(decode(scope.call(library.df_dim_text, handle)), parts.kind == c.DF_PART_SIGNED_SYMBOL)

        return visit(self._handle, isinstance(self, Condition))

    def _number_of(self, name: str) -> int:
        return library.df_scope_find_symbol(self._scope.handle, encode(name))

    def _signs(self) -> dict[str, bool]:
        """Whether each symbol is signed, in the order of their making."""
        found: dict[str, bool] = {}
        self._fold(lambda value, signed: isinstance(value, str) and found.setdefault(value, signed), lambda *_: None)
        return {name: found[name] for name in sorted(found, key=self._number_of)}

    @property
    def symbols(self) -> tuple[str, ...]:
        """Their names."""
        return tuple(self._signs())

    def _portable(self) -> Portable:
        signs = self._signs()
        return Portable(str(self), tuple(signs), self._facts | Facts(signed=tuple(filter(signs.get, signs))))

    def __reduce__(self) -> tuple[Any, ...]:  # type: ignore[override]
        """A pickle keeps those of its graph's constraints that bear on it."""
        scope, value = self._scope, self._portable()
        count = library.df_scope_constraint_count(scope.handle)
        constraints = [Condition(scope, scope.call(library.df_scope_constraint, i)) for i in range(count)]
        bearing = related(((each, set(each.symbols)) for each in constraints), set(value.symbols))
        facts = value.facts | Facts(tuple(map(str, bearing)))
        return _restore, (type(self), Portable(value.text, value.symbols, facts), self._twin)

    def _sympy_(self) -> Any:
        from . import _sympy

        def join(kind: int, comparison: int, a: Any, b: Any) -> Any:
            return (_sympy.COMPARISONS[comparison] if kind == c.DF_PART_COMPARE else _sympy.OPERATIONS[kind])(a, b)

        return self._fold(_sympy.leaf, join)

    def _evaluate(self, function: Any, result: Any, values: Mapping[str, int]) -> Any:
        numbers = [0] * library.df_scope_symbol_count(self._scope.handle)
        for name in self.symbols:
            if name not in values:
                raise ArgumentError(f"the symbol {name} needs a value")
            numbers[self._number_of(name)] = integer(values[name])
        self._scope.call(function, self._handle, len(numbers), array(numbers, ctypes.c_int64), ctypes.byref(result))
        return result.value

    def _substitute(self, values: Mapping[str, DimLike]) -> Any:
        """In a scope of its own, where no fact about the old symbols applies."""
        scope, signs = Scope.private(), self._signs()
        if strangers := [name for name in values if self._number_of(name) < 0]:
            raise ArgumentError(f"there is no symbol {strangers[0]} to substitute for; {self} has {list(signs)}")
        scope.declare((name for name in signs if name not in values), tuple(filter(signs.get, signs)))

        def join(kind: int, comparison: int, a: Any, b: Any) -> Any:
            return a._compare(comparison, b) if kind == c.DF_PART_COMPARE else getattr(a, _METHODS[kind])(b)

        result = self._fold(lambda value, _: scope.take(Dim, values.get(str(value), value)), join)
        if self._twin is None:
            return result
        known = {name: _doubted(value) for name, value in values.items() if name in self._twin.symbols}
        return result._twinned(self._twin._substitute(known))


_Kind = TypeVar("_Kind", bound=_Expression)
_METHODS = {
    c.DF_PART_ADD: "__add__",
    c.DF_PART_MUL: "__mul__",
    c.DF_PART_FLOORDIV: "__floordiv__",
    c.DF_PART_MIN: "min",
    c.DF_PART_MAX: "max",
    c.DF_PART_BROADCAST: "broadcast",
    c.DF_PART_AND: "__and__",
    c.DF_PART_OR: "__or__",
}


def _function(name: str, reflected: bool = False) -> Callable[[Dim, DimLike], Dim]:
    def method(self: Dim, other: DimLike) -> Dim:
        a, b = (self, self._scope.take(Dim, other))[:: -1 if reflected else 1]
        if name in ("floordiv", "ceildiv", "mod") and b.constant == 0:
            raise ShapeError("division by zero")
        return self._apply(Dim, getattr(library, f"df_dim_{name}"), a, b)

    return method


def _is_operand(other: object) -> bool:
    """An operator leaves any other operand, such as a value, to its own reflected one."""
    return isinstance(other, Dim | int) or _is_foreign(other)


def _arithmetic(name: str, reflected: bool = False) -> Callable[[Dim, Dim | int], Dim]:
    function = _function(name, reflected)
    return lambda self, other: function(self, other) if _is_operand(other) else NotImplemented


def _comparison(comparison: int) -> Callable[[Dim, Any], Condition]:
    return lambda self, other: self._compare(comparison, other) if _is_operand(other) else NotImplemented


class Dim(_Expression):
    """An integer expression over symbols, which are from 0 up unless signed. Comparing gives a `Condition`."""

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

    def _compare(self, comparison: int, other: DimLike) -> Condition:
        return self._apply(Condition, library.df_condition_compare, self, comparison, self._scope.take(Dim, other))

    def __neg__(self) -> Dim:
        return 0 - self

    def __abs__(self) -> Dim:
        return self.max(-self)

    def __pow__(self, exponent: int) -> Dim:
        if not isinstance(exponent, int):
            return NotImplemented
        power = self._scope.read(Dim, Portable(f"({self}) ** {integer(exponent)}", facts=self._facts))
        return power._twinned(None if self._twin is None else self._twin**exponent)

    @property
    def constant(self) -> int | None:
        """The number that the dim is, if it is one."""
        number = ctypes.c_int64()
        return number.value if library.df_dim_is_constant(self._handle, ctypes.byref(number)) else None

    def __int__(self) -> int:
        number = self.simplify().constant
        if number is None:
            raise ShapeError(f"{self} is not one number: give its symbols values, with evaluate")
        return number

    def evaluate(self, values: Mapping[str, int] | None = None, /, **named: int) -> int:
        """The number at those values of its symbols, as in `dim.evaluate(B=8, S=512)`."""
        return self._evaluate(library.df_dim_evaluate, ctypes.c_int64(), _by_name(values, named))

    def substitute(self, values: Mapping[str, DimLike] | None = None, /, **named: DimLike) -> Dim:
        """Replaces those symbols, all at once. The result has only the facts that the new dims bring."""
        return self._substitute(_by_name(values, named))

    def simplify(self, given: Given = ()) -> Dim:
        return simplify(self, given)

    def bounds(self, given: Given = ()) -> tuple[float, float]:
        return bounds(self, given)

    def __hash__(self) -> int:
        return hash(str(self) if self.constant is None else self.constant)

    def __repr__(self) -> str:
        return decode(self._scope.call(library.df_dim_text, self._handle))


def _by_name(values: Mapping[Any, _Result] | None, named: Mapping[str, _Result]) -> dict[str, _Result]:
    """A key may be the symbol itself."""
    return {**{str(key): value for key, value in (values or {}).items()}, **named}


class Condition(_Expression):
    """A comparison of dims, or several with `&`, `|` and `~`. It has a truth value only where one is proved."""

    def __and__(self, other: ConditionLike) -> Condition:
        return self._apply(Condition, library.df_condition_and, self, self._scope.take(Condition, other))

    def __or__(self, other: ConditionLike) -> Condition:
        return self._apply(Condition, library.df_condition_or, self, self._scope.take(Condition, other))

    def __invert__(self) -> Condition:
        return self._apply(Condition, library.df_condition_not, self)

    def evaluate(self, values: Mapping[str, int] | None = None, /, **named: int) -> bool:
        return self._evaluate(library.df_condition_evaluate, ctypes.c_bool(), _by_name(values, named))

    def substitute(self, values: Mapping[str, DimLike] | None = None, /, **named: DimLike) -> Condition:
        return self._substitute(_by_name(values, named))

    @property
    def truth(self) -> Truth:
        """Under the facts of the graph that its dims came from, and those that they brought along."""
        if self._twin is not None:
            return self._twin.truth
        if self._facts.conditions or self._facts.partial:
            return prove(self).truth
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

    @staticmethod
    def _read(found: Any) -> Answer:
        symbols = [decode(name) for name in read_array(found.symbols, found.symbol_count, ctypes.c_char_p)]
        true_at, false_at = (
            dict(zip(symbols, read_array(values, len(symbols), ctypes.c_int64), strict=True))
            for values in (found.true_at, found.false_at)
        )
        return Answer(_TRUTHS[found.truth], decode(found.text), true_at, false_at)

    def __bool__(self) -> bool:
        return self.truth == "always"

    def __str__(self) -> str:
        return self.text


def dims(names: str, signed: bool = False) -> tuple[Dim, ...]:
    """A symbol for each name, as in `B, S = dims("B S")`. A signed one may be negative."""
    scope, make = Scope.private(), library.df_dim_signed_symbol if signed else library.df_dim_symbol
    return tuple(Dim(scope, scope.call(make, encode(name))) for name in names.replace(",", " ").split())


def dim(value: DimLike) -> Dim:
    """A dim from text, a number, a SymPy expression or a SymInt."""
    return _scope_of(value).take(Dim, value)


def prove(claim: ConditionLike, given: Given = ()) -> Answer:
    """Judges a claim over the values where the given conditions hold. That of a graph's dims has its facts too."""
    return _scope_of(_doubted(claim)).prove(claim, given)


def simplify(dim: DimLike, given: Given = ()) -> Dim:
    """The simplest dim that is found to be equal, where the given conditions hold."""
    scope, question = _scope_of(dim), _question(dim, given)
    text = scope.ask(library.df_ask_simplest, question, None, lambda answer: decode(answer.text))
    declared = re.findall(r"\bsigned\s+(\w+)", ", ".join([question.text, *question.facts.conditions]))
    signed = tuple(name for name in (*question.facts.signed, *declared) if re.search(rf"\b{re.escape(name)}\b", text))
    found = scope.read(Dim, Portable(text, (*signed, *question.symbols), _portable(dim).facts | Facts(signed=signed)))
    return found._twinned(dim._twin if isinstance(dim, Dim) else None)


def bounds(dim: DimLike, given: Given = ()) -> tuple[float, float]:
    """The least and the greatest value that can be proved: each an int, or an infinity."""
    dim, given = _doubted(dim), map(_doubted, _each(given))
    ends = _scope_of(dim).ask(library.df_ask_bounds, _question(dim, given), None, lambda found: (found.low, found.high))
    return _NO_BOUNDS.get(ends[0], ends[0]), _NO_BOUNDS.get(ends[1], ends[1])
