"""Many names in few words."""

import re
from collections import defaultdict
from collections.abc import Sequence

_NUMBER = re.compile(r"(?<![0-9])(?:0|[1-9][0-9]{0,8})(?![0-9])")
_SHORTEST_RANGE = 3


def numbered(names: Sequence[str]) -> list[str]:
    """Names that only count up in one place are written as one, like `past.{0..29}.key`."""
    families: defaultdict[tuple[str, str], set[int]] = defaultdict(set)
    places = {
        name: [((name[: m.start()], name[m.end() :]), int(m[0])) for m in _NUMBER.finditer(name)] for name in names
    }
    for family, number in (place for each in places.values() for place in each):
        families[family].add(number)
    ranges = {
        family: f"{family[0]}{{{min(numbers)}..{max(numbers)}}}{family[1]}"
        for family, numbers in families.items()
        if _SHORTEST_RANGE <= len(numbers) == max(numbers) - min(numbers) + 1
    }
    shortened = (
        max((f for f, _ in places[name] if f in ranges), key=lambda f: len(families[f]), default=None) for name in names
    )
    return list(
        dict.fromkeys(ranges[family] if family else name for name, family in zip(names, shortened, strict=True))
    )
