"""Names for the sizes that no expression gives."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from enum import StrEnum
from typing import NamedTuple


class Unknowable(StrEnum):
    """Why a size has a name of its own. Each reads on from "the size is"."""

    DATA = "dependent on data"
    DISPUTED = "disputed"
    INEXACT = "rounded in floating point"
    BRANCHES = "different in the two branches"
    TOO_LARGE = "too long an expression"
    NO_RULE = "not covered by a rule"


class SymbolOrigin(NamedTuple):
    key: Hashable
    reason: Unknowable
    serial: int


class FreshNames:
    def __init__(self, taken: Iterable[str]) -> None:
        # The words inside a name are taken too, so that a printed expression reads one way only.
        self._taken = {word for name in taken for word in re.findall(r"\w+", name)}
        self._names: dict[Hashable, str] = {}
        self._counts: Counter[str] = Counter()
        self.origins: dict[str, SymbolOrigin] = {}
        self.disputed_names: set[str] = set()

    def name_for(self, key: Hashable, scope: Hashable, reason: Unknowable, stem: str) -> str:
        # The reason is part of the identity: what was learnt about a size must not carry over once it is disputed.
        identity = key, scope, reason is Unknowable.DISPUTED
        if identity not in self._names:
            self._counts[stem] += 1
            while f"{stem}_{self._counts[stem]}" in self._taken:
                self._counts[stem] += 1
            name = self._names[identity] = f"{stem}_{self._counts[stem]}"
            self.origins[name] = SymbolOrigin(key, reason, len(self.origins))
            if reason is Unknowable.DISPUTED:
                self.disputed_names.add(name)
        return self._names[identity]
