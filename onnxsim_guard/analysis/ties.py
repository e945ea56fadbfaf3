"""Which symbols of one name the graph ties together, by equating, broadcasting, joining or indexing them.

Those are likely to be equal. The others share nothing but their name.
"""

from collections import Counter
from collections.abc import Hashable, Iterable

from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.symbolic.expressions import symbols
from onnxsim_guard.symbolic.fresh import Unknowable

# A name that falls into more groups than this is that of a cache, which each layer reads by itself.
_MOST_MEANINGS = 2


class _Groups:
    def __init__(self) -> None:
        self._leaders: dict[Hashable, Hashable] = {}

    def leader(self, member: Hashable) -> Hashable:
        while (above := self._leaders.setdefault(member, member)) != member:
            self._leaders[member] = self._leaders[above]
            member = above
        return member

    def join(self, members: Iterable[Hashable]) -> None:
        if leaders := list(map(self.leader, members)):
            self._leaders.update(dict.fromkeys(leaders, leaders[0]))


def groups(analysis: Analysis) -> dict[str, Hashable]:
    """For each symbol of the inputs, a key that is equal for those that are tied."""
    main, namesakes = analysis.symbols.facts, analysis.symbols.namesakes
    scopes = dict.fromkeys([main, *(node.facts for node in analysis.nodes)])
    sides = dict.fromkeys((symbols(each.left), symbols(each.right)) for facts in scopes for each in facts.requirements)
    fresh = {name for left, right in sides for name in left | right if main.is_fresh(name)}
    if any(main.origin(name).reason is Unknowable.TOO_LARGE for name in fresh):
        # Sizes grow that long where many namesakes meet, and which ones did is then lost.
        return {name: namesakes.get(name, name) for name in analysis.symbols.free}
    # A fresh symbol may stand for any of the inputs', and passes a tie on.
    relays, tied = _Groups(), _Groups()
    for left, right in sides:
        relays.join((left | right) & fresh)
    for left, right in sides:
        relay = [relays.leader(name) for name in left | right if main.is_fresh(name)][:1]
        for name in left ^ right:
            label = namesakes.get(name, name)
            opposite = [other for other in (right if name in left else left) if namesakes.get(other, other) == label]
            tied.join([name, *opposite, *((each, label) for each in relay)])
    found = {name: tied.leader(name) for name in analysis.symbols.free}
    counts = Counter(label for label, _ in {(namesakes.get(name, name), key) for name, key in found.items()})
    labels = {name: namesakes.get(name, name) for name in found}
    return {name: labels[name] if counts[labels[name]] > _MOST_MEANINGS else key for name, key in found.items()}
