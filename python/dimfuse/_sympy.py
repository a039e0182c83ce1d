"""To and from SymPy, in which PyTorch keeps its symbolic sizes too. Importing this imports SymPy.

An expression comes in as the text that SymPy prints, which the language of dims reads. What the text lacks is gathered
here: each symbol's assumptions and, for a SymInt or a SymBool, what its ShapeEnv knows. Nothing adds a guard.
"""

from __future__ import annotations

import functools
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import sympy
from sympy.printing.str import StrPrinter

from . import _declarations as c
from ._errors import ArgumentError
from ._portable import Facts, Portable, related

_HUGE = 2**62  # a bound past this makes proofs overflow, so it is left out unless the question has such a number

OPERATIONS: dict[int, Callable[[Any, Any], Any]] = {
    c.DF_PART_ADD: operator.add,
    c.DF_PART_MUL: operator.mul,
    c.DF_PART_FLOORDIV: lambda a, b: sympy.floor(a / b),
    c.DF_PART_MIN: sympy.Min,
    c.DF_PART_MAX: sympy.Max,
    c.DF_PART_BROADCAST: lambda a, b: sympy.Piecewise((b, sympy.Eq(a, 1)), (a, True)),
    c.DF_PART_AND: sympy.And,
    c.DF_PART_OR: sympy.Or,
}
COMPARISONS = {
    c.DF_EQ: sympy.Eq,
    c.DF_NE: sympy.Ne,
    c.DF_LT: sympy.Lt,
    c.DF_LE: sympy.Le,
    c.DF_GT: sympy.Gt,
    c.DF_GE: sympy.Ge,
}


def leaf(value: int | str, signed: bool) -> Any:
    if isinstance(value, int):
        return sympy.Integer(value)
    return sympy.Symbol(value, integer=True) if signed else sympy.Symbol(value, integer=True, nonnegative=True)


def _name(symbol: Any) -> str:
    name = f"{symbol.name}_{symbol.dummy_index}" if isinstance(symbol, sympy.Dummy) else symbol.name
    if not re.fullmatch(r"[A-Za-z_]\w*|[LG]\['\w+'\][\w.'\[\]()]*", name, re.ASCII):
        raise ArgumentError(f"the symbol {name!r} needs a name of ASCII letters, digits and _")
    return name


class _Printer(StrPrinter):
    def _print_Symbol(self, symbol: Any) -> str:
        return _name(symbol)

    _print_Dummy = _print_Symbol

    def _print_Float(self, number: Any) -> str:
        """In full, since SymPy's 15 digits could make a rounded number look exact."""
        return repr(float(number))


@functools.lru_cache(maxsize=4096)
def _text(expression: Any) -> str:
    return _Printer().doprint(expression)


def _limits(symbol: Any, environment: Any, largest: int) -> tuple[int | None, int | None]:
    """From the symbol's assumptions, and from its range in a ShapeEnv."""
    lows = [1] if symbol.is_positive else [0] if symbol.is_nonnegative else []
    highs = [-1] if symbol.is_negative else [0] if symbol.is_nonpositive else []
    known = environment.var_to_range.get(symbol) if environment else None
    if known is not None:
        lows += [int(known.lower)] if abs(known.lower) < largest else []
        highs += [int(known.upper)] if abs(known.upper) < largest else []
    return max(lows, default=None), min(highs, default=None)


def _symbol_facts(symbol: Any, environment: Any, largest: int) -> Facts:
    name, (low, high) = _name(symbol), _limits(symbol, environment, largest)
    conditions = (
        (low, f"{name} >= {low}"),
        (high is not None, f"{name} <= {high}"),
        (symbol.is_even, f"{name} % 2 == 0"),
        (symbol.is_odd, f"{name} % 2 == 1"),
        (symbol.is_nonzero and not symbol.is_positive, f"{name} != 0"),
    )
    signed = (name,) if low is None or low < 0 else ()
    return Facts(tuple(text for applies, text in conditions if applies), signed)


def _is_whole(symbol: Any, environment: Any) -> bool:
    """A plain SymPy symbol that says nothing is taken for an integer. One of PyTorch's is then a float."""
    return bool(symbol.is_integer) if environment else symbol.is_integer is not False


def _recorded(environment: Any) -> Iterator[Any]:
    """The guards, the run-time assertions and the equalities of a ShapeEnv."""
    yield from (guard.expr for guard in environment.guards)
    yield from (check.expr for checks in environment.deferred_runtime_asserts.values() for check in checks)
    yield from (sympy.Eq(symbol, value, evaluate=False) for symbol, value in environment.replacements.items())


def _hides_division(fact: Any) -> bool:
    """In `k == 0 or n % k == 0`, reading the division would rule out the first case."""
    divisions = (each for each in fact.atoms(sympy.Function) if re.search("Div|Mod", type(each).__name__))
    return not fact.is_Relational and any(part.free_symbols for each in divisions for part in each.args[1:])


def portable(value: Any, is_readable: Callable[[str], bool]) -> Portable:
    """From a SymPy expression or relation, a SymInt or a SymBool."""
    node = None if isinstance(value, sympy.Basic) else value.node
    expression, environment = (value, None) if node is None else (node.expr, node.shape_env)
    own = sorted(expression.free_symbols, key=_name)
    if len(set(map(_name, own))) < len(own):
        raise ArgumentError(f"two symbols of {expression} have the same name")
    for symbol in own:
        if not _is_whole(symbol, environment):
            raise ArgumentError(f"{symbol} is not an integer, and a dim has only those")
    recorded = dict.fromkeys(_recorded(environment)) if environment else {}
    parts = [part for fact in recorded for part in sympy.And.make_args(fact)]
    bearing = related(((fact, fact.free_symbols) for fact in parts), expression.free_symbols)
    usable = [
        fact
        for fact in bearing
        if all(symbol.is_integer for symbol in fact.free_symbols)
        and not _hides_division(fact)
        and is_readable(_text(fact))
    ]
    largest = 2**63 if any(abs(number) >= _HUGE for number in expression.atoms(sympy.Integer)) else _HUGE
    facts = Facts(partial=len(usable) < len(bearing))
    for symbol in sorted(expression.free_symbols.union(*(fact.free_symbols for fact in usable)), key=_name):
        facts |= _symbol_facts(symbol, environment, largest)
    return Portable(_text(expression), tuple(map(_name, own)), facts | Facts(tuple(map(_text, usable))))
