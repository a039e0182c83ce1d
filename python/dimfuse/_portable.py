"""A dim or a condition outside any scope: its text, and what is known of its symbols.

This is the form in which one enters a scope, is asked about, or is pickled.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Set
from dataclasses import dataclass
from typing import TypeVar

_Fact = TypeVar("_Fact")


@dataclass(frozen=True)
class Facts:
    """Conditions in the language of dims."""

    conditions: tuple[str, ...] = ()
    signed: tuple[str, ...] = ()  # the symbols that may be negative
    partial: bool = False  # there were others, which the language cannot say

    def __or__(self, other: Facts) -> Facts:
        if other is NO_FACTS or other is self:
            return self
        conditions, signed = (*self.conditions, *other.conditions), (*self.signed, *other.signed)
        return Facts(tuple(dict.fromkeys(conditions)), tuple(dict.fromkeys(signed)), self.partial or other.partial)


NO_FACTS = Facts()


@dataclass(frozen=True)
class Portable:
    text: str
    symbols: tuple[str, ...] = ()  # of the text, where they are known, in the order in which to make them
    facts: Facts = NO_FACTS


def related(facts: Iterable[tuple[_Fact, Set[Hashable]]], symbols: Set[Hashable]) -> list[_Fact]:
    """Of facts with their symbols, those that bear on `symbols`, directly or through others."""
    listed = list(facts)
    places: dict[Hashable, list[int]] = {}
    for place, (_, mentioned) in enumerate(listed):
        for symbol in mentioned:
            places.setdefault(symbol, []).append(place)
    found: set[int] = set()
    pending = list(symbols)
    while pending:
        for place in set(places.pop(pending.pop(), ())) - found:
            found.add(place)
            pending += listed[place][1]
    return [listed[place][0] for place in sorted(found)]
