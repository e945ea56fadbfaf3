"""Sizes as the text that is saved in a model."""

import re
from collections.abc import Callable, Hashable
from functools import cache

from onnxsim_guard.analysis import ties
from onnxsim_guard.analysis.hints import hinted
from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.ir.types import Dim, Type
from onnxsim_guard.symbolic.expressions import LONGEST_TEXT, Expr, is_too_long_to_save, symbol
from onnxsim_guard.symbolic.fresh import Unknowable


def speller(symbols: Symbols) -> Callable[[Type], Type]:
    """Two sizes get one text only if they are proved equal."""
    return cache(lambda type_: type_._replace(shape=type_.shape and tuple(_text(dim, symbols) for dim in type_.shape)))


def _text(dim: Dim, symbols: Symbols) -> Dim:
    """An input may be named like an expression, such as `past + 1`, and need not equal it."""
    if not isinstance(dim, Expr):
        return dim
    if is_too_long_to_save(dim):
        return str(symbols.facts.fresh(dim, Unknowable.TOO_LARGE))
    text = str(dim)
    return f"({text})" if text in symbols.declared and dim != symbol(text) else text


def types_to_save(proved: Analysis) -> dict[str, Type]:
    """Each value's type for the finished model: in the user's names, and with the hints."""
    guessed = hinted(proved)
    if guessed is proved:
        spell = speller(proved.symbols)
        return {name: spell(value.type) for name, value in proved.values.items()}
    merge = cache(_Merger(proved, guessed.symbols).merged)
    computed = [value for node in proved.nodes for value in node.outputs]
    return {v.name: merge(v.type, guessed.values[v.name].type) for v in (*computed, *proved.values.values())}


class _Merger:
    """onnxruntime acts on saved shapes: it folds their numbers, and shares buffers between equal names."""

    def __init__(self, proved: Analysis, by_name: Symbols) -> None:
        self._symbols, self._by_name = proved.symbols, by_name
        self._groups = ties.groups(proved) if proved.symbols.namesakes else {}
        pairs = proved.symbols.namesakes.items()
        self._loose = {name for name, first in pairs if self._groups.get(name, name) != self._groups.get(first, first)}
        self._meanings: dict[str, dict[Hashable, int]] = {}

    def merged(self, known: Type, guess: Type) -> Type:
        if known.shape is None:
            return guess._replace(shape=guess.shape and tuple(_text(dim, self._by_name) for dim in guess.shape))
        guesses = guess.shape if guess.shape is not None and len(guess.shape) == len(known.shape) else None
        return known._replace(shape=tuple(map(self._dim, known.shape, guesses or [None] * len(known.shape))))

    def _dim(self, known: Dim, guess: Dim) -> Dim:
        if not isinstance(known, Expr):
            return known
        facts = self._symbols.facts
        reasons = [facts.origin(name).reason for name in known.symbols if facts.is_fresh(name)]
        if isinstance(guess, int) and (Unknowable.NO_RULE in reasons or self._is_tied(known, bool(reasons))):
            return guess
        if reasons:
            return _text(guess, self._by_name) if isinstance(guess, Expr) else self._short_name(known)
        text = str(_text(guess, self._by_name)) if isinstance(guess, Expr) else self._in_users_names(known)
        # Brackets set a size apart from a namesake that nothing in the graph ties it to.
        meanings = self._meanings.setdefault(text, {})
        labels = self._symbols.namesakes
        shown = (
            name for name in known.symbols if not isinstance(guess, Expr) or labels.get(name, name) in guess.symbols
        )
        depth = meanings.setdefault(frozenset(self._groups.get(name, name) for name in shown), len(meanings))
        is_too_long = len(text) + 2 * depth > LONGEST_TEXT and (depth or not isinstance(guess, Expr))
        return self._short_name(known) if is_too_long else "(" * depth + text + ")" * depth

    def _is_tied(self, size: Expr, is_opaque: bool) -> bool:
        """Whether the graph ties together all the namesakes that the size may rest on."""
        return not self._loose if is_opaque else self._loose.isdisjoint(size.symbols)

    def _in_users_names(self, size: Expr) -> str:
        """Name for name, with nothing cancelled: `n - n` need not be 0."""
        labels = {name: self._symbols.namesakes[name] for name in size.symbols & self._symbols.namesakes.keys()}
        labels = {name: label if label.isidentifier() else f"({label})" for name, label in labels.items()}
        return re.sub(r"\w+", lambda word: labels.get(word[0], word[0]), str(size))

    def _short_name(self, size: Expr) -> str:
        return str(self._by_name.facts.fresh(("unproved", size), Unknowable.NO_RULE))
