"""Judging each claim of a pass, and narrowing a wrong one down to the rewrite at fault."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Mapping, Set
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from onnxsim_guard.ir import scopes
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.verify.rewrites.matching import Claim
from onnxsim_guard.verify.rewrites.regions import Cutter, Region
from onnxsim_guard.verify.rewrites.trials import Laboratory, Outcome, Verdict

# A region with more nodes than this stops at the claims that were judged before it, which keeps the work linear.
_LARGEST_UNCUT = 32
_MOST_STEPS_BACK = 2
# How far past a difference it may be that both sides agree again. A dtype may pass through many copies.
_MOST_STEPS_ON = {Outcome.OTHER_VALUES: 1, Outcome.OTHER_TYPE: 8, Outcome.FAILS: 0}
_MOST_GUESSES = 200


@dataclass(frozen=True)
class Wrong:
    claim: Claim
    region: Region
    verdict: Verdict


class Judge:
    def __init__(self, cutter: Cutter, laboratory: Laboratory, facts: Mapping[int, Facts]) -> None:
        """`facts` are those of each graph before the pass, by its id."""
        self._cutter, self._match, self._laboratory, self._facts = cutter, cutter.match, laboratory, facts
        self._judged: dict[str, str] = {}
        self._readers: defaultdict[str, list[NodeProto | GraphProto]] | None = None
        self.outcomes = Counter[Outcome]()

    def wrong_claims(self) -> list[Wrong]:
        wrong: dict[tuple[str, str], Wrong] = {}
        for claim in self._match.claims:
            verdict = self._verdict(claim)
            if not verdict.is_wrong:
                self.outcomes[verdict.outcome] += 1
            else:
                found = self._narrowed(claim)
                earlier = wrong.setdefault((found.claim.before, found.claim.after), found)
                earlier.claim.uses += [] if earlier is found else found.claim.uses
            is_computed = claim.before in self._match.before.producers and claim.after in self._match.after.producers
            if is_computed and self._match.shared.isdisjoint((claim.before, claim.after)):
                self._judged[claim.after] = claim.before
        return list(wrong.values())

    def _verdict(self, claim: Claim) -> Verdict:
        if self._judged and self._cutter.is_larger(claim.before, _LARGEST_UNCUT):
            verdict = self._compare(claim, self._cutter.cut(claim.before, claim.after, set(), self._judged))
            if not verdict.is_wrong:
                return verdict
        verdict = self._in_context(claim, claim.before, claim.after, set())
        if verdict.is_wrong:
            users = [user for user, _ in claim.uses]
            return self._further_on(claim, users, set(), _MOST_STEPS_ON[verdict.outcome]) or verdict
        return verdict

    def _compare(self, claim: Claim, region: Region) -> Verdict:
        return self._laboratory.compare(region, self._match, self._cutter.values, self._facts[id(claim.graph)])

    def _in_context(self, claim: Claim, before: str, after: str, through: Set[str]) -> Verdict:
        """A rewrite may rely on where its inputs come from, so a wrong one is tried again with their nodes."""
        region = self._cutter.cut(before, after, through, {})
        first = self._compare(claim, region)
        for _ in range(_MOST_STEPS_BACK if first.is_wrong else 0):
            lonely = set(region.before.leaves.values()) ^ set(region.after.leaves.values())
            if not (wider := set(filter(self._cutter.can_widen, lonely))):
                break
            region = self._cutter.cut(before, after, region.through | wider, {})
            if (verdict := self._compare(claim, region)).outcome is Outcome.SAME:
                return verdict
        return first

    def _further_on(
        self, claim: Claim, users: list[NodeProto | GraphProto], through: Set[str], steps: int
    ) -> Verdict | None:
        """A difference does no harm if each node that reads it gives the same result all the same."""
        verdict = None
        for user in users:
            if (
                not steps
                or isinstance(user, GraphProto)
                or not all(map(self._cutter.can_widen, filter(None, user.output)))
            ):
                return None
            inside = {*through, *user.output}
            for name in filter(None, user.output):
                verdict = self._in_context(claim, name, name, inside)
                if verdict.outcome is Outcome.OTHER_TYPE:
                    verdict = self._further_on(claim, self._users_of(name), inside, steps - 1)
                if verdict is None or verdict.outcome not in (Outcome.SAME, Outcome.SAME_SHAPE):
                    return None
        return verdict

    def _users_of(self, name: str) -> list[NodeProto | GraphProto]:
        if self._readers is None:
            self._readers = defaultdict(list)
            for graph in scopes.graphs(self._match.after.model.graph):
                for value in graph.output:
                    self._readers[value.name].append(graph)
                for node in graph.node:
                    for read in dict.fromkeys(node.input):
                        self._readers[read].append(node)
        return self._readers[name]

    def _narrowed(self, claim: Claim) -> Wrong:
        """Neighbouring rewrites share a region. Look for the values inside it at which it can be split."""
        cuts: dict[str, str] = {}
        region = self._cutter.cut(claim.before, claim.after, set(), cuts)
        inner = itertools.product(region.before.computed, region.after.computed)
        guesses = [
            (before, after)
            for before, after in itertools.islice(inner, _MOST_GUESSES)
            if before != claim.before and after != claim.after and self._match.shared.isdisjoint((before, after))
        ]
        for before, after in guesses:
            if (
                after not in cuts
                and self._compare(claim, self._cutter.cut(before, after, set(), {})).outcome is Outcome.SAME
            ):
                cuts[after] = before
        for before, after in guesses:
            rest = self._cutter.cut(claim.before, claim.after, set(), cuts | {after: before})
            if after not in cuts and self._compare(claim, rest).outcome is Outcome.SAME:
                uses = [(n, k) for n in region.after.nodes for k, name in enumerate(n.input) if name == after]
                narrower = Claim(before, after, claim.graph, [*uses])
                part = self._cutter.cut(before, after, set(), cuts)
                if uses and (verdict := self._compare(narrower, part)).is_wrong:
                    return Wrong(narrower, part, verdict)
        part = self._cutter.cut(claim.before, claim.after, set(), cuts)
        if (verdict := self._compare(claim, part)).is_wrong:
            return Wrong(claim, part, verdict)
        return Wrong(claim, region, self._compare(claim, region))
