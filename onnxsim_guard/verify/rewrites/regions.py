"""The nodes behind a claim, on both sides, cut back to the values that the sides share."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property

from onnx import NodeProto

from onnxsim_guard.analysis.dataflow import Value
from onnxsim_guard.verify.rewrites.matching import Match, Side, Site

_MOST_WIDENINGS = 16


@dataclass
class Cone:
    root: str
    sites: list[Site] = field(default_factory=list)
    # For each value that is fed from outside, its name before the pass.
    leaves: dict[str, str] = field(default_factory=dict)
    constants: list[str] = field(default_factory=list)

    @property
    def nodes(self) -> list[NodeProto]:
        return [site.node for site in self.sites]

    @property
    def computed(self) -> list[str]:
        return [name for site in self.sites for name in site.outline.outputs]


@dataclass(frozen=True)
class Region:
    before: Cone
    after: Cone
    # The shared values whose nodes are inside it all the same.
    through: frozenset[str]

    @cached_property
    def leaves(self) -> list[str]:
        return list(dict.fromkeys([*self.before.leaves.values(), *self.after.leaves.values()]))


@dataclass(frozen=True)
class Cutter:
    match: Match
    # What was known of each value before the pass.
    values: Mapping[str, Value]

    def cut(self, before: str, after: str, through: Set[str], cuts: Mapping[str, str]) -> Region:
        """`cuts` are further places to stop, at values that are taken to be equal: the later name to the earlier."""
        inside, stops = set(through), {name: name for name in cuts.values()}
        for _ in range(_MOST_WIDENINGS):
            old = self._cone(self.match.before, before, inside, stops)
            new = self._cone(self.match.after, after, inside, cuts)
            region = Region(old, new, frozenset(inside))
            # Data that only the later side reads cannot give the same result, unless we see where it comes from.
            foreign = [name for name in _data_leaves(new) if name not in old.leaves and not self._is_known(name)]
            lonely = [*foreign, *(name for name in old.leaves if name not in new.leaves)] if foreign else []
            sites = self.match.before.producers
            latest = sorted(filter(self.can_widen, lonely), key=lambda name: sites[name].place)[-1:]
            unfed = [name for name in region.leaves if name in self.values and not _can_be_fed(self.values[name])]
            if not (wider := latest or list(filter(self.can_widen, unfed))):
                break
            inside.update(wider)
        return region

    def is_larger(self, before: str, nodes: int) -> bool:
        """Whether more than so many changed values stand behind this one."""
        sites, waiting = self.match.before.producers, [before]
        for name in waiting:
            if name in sites and name not in self.match.shared:
                waiting += [read for read in sites[name].outline.inputs if read not in waiting]
            if len(waiting) > nodes:
                return True
        return False

    def can_widen(self, name: str) -> bool:
        node = self.values[name].producer if name in self.match.shared else None
        return node is not None and not node.random and not node.has_bodies

    def _is_known(self, name: str) -> bool:
        if (value := self.values.get(name)) is None:
            return False
        held = value.symbolic and (value.symbolic.elements or value.symbolic.ratios)
        return value.content is not None or bool(held and None not in held)

    def _cone(self, side: Side, root: str, inside: Set[str], stops: Mapping[str, str]) -> Cone:
        cone, sites, seen, waiting = Cone(root), {}, {"", root}, [root]
        for name in waiting:
            is_stop = name in stops and name != root
            if name in side.stored and not is_stop:
                cone.constants.append(name)
            elif is_stop or name not in side.producers or (name in self.match.shared and name not in inside):
                cone.leaves[name] = stops[name] if is_stop else name
            elif (site := side.producers[name]).place not in sites:
                sites[site.place] = site
                waiting += [read for read in dict.fromkeys(site.reads) if read not in seen]
                seen.update(waiting[len(seen) - 1 :])
        cone.sites = [sites[place] for place in sorted(sites)]
        # One output of a node may have stopped the walk before another took the node in.
        for name in cone.computed:
            cone.leaves.pop(name, None)
        return cone


def _data_leaves(cone: Cone) -> list[str]:
    read = {name for site in cone.sites if site.outline.op not in ("Shape", "Size") for name in site.reads}
    return [earlier for name, earlier in cone.leaves.items() if name in read or name == cone.root]


def _can_be_fed(value: Value) -> bool:
    return bool(value.type.dtype) and value.type.shape is not None
