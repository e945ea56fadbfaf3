"""Judging each claim of a pass, and narrowing a wrong one down to the rewrite at fault."""

import itertools
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from onnx import NodeProto

from onnxsim_guard.ir import ops
from onnxsim_guard.symbolic.facts import Facts
from onnxsim_guard.verify.rewrites.matching import Claim
from onnxsim_guard.verify.rewrites.regions import Cutter, Region
from onnxsim_guard.verify.rewrites.trials import Laboratory, Outcome, Verdict

# A region with more values than this stops at the claims that were judged before it, which keeps the work linear.
_LARGEST_UNCUT = 64
_MOST_STEPS_BACK = 2
_MOST_STEPS_ON = 4
_MOST_TAKEN_IN = 32
_MOST_GUESSES = 100
_PASSING_ON = ops.ELEMENTWISE | ops.SPREADING | {"Identity"}


@dataclass(frozen=True)
class Judged:
    claim: Claim
    region: Region
    verdict: Verdict

    @property
    def values(self) -> set[str]:
        return {self.claim.before, *self.region.before.computed, *self.region.before.leaves}


@dataclass(frozen=True)
class Judge:
    cutter: Cutter
    laboratory: Laboratory
    # Those of each graph before the pass, by its id.
    facts: Mapping[int, Facts]

    def verdicts(self) -> tuple[Counter[Outcome], list[Judged]]:
        """How the sound claims fared, and the wrong ones."""
        judged = list(self._judge_all())
        suspects = [each for each in judged if each.verdict.is_wrong]
        guilty = self._still_wrong_further_on(suspects) if suspects else []
        outcomes = Counter(each.verdict.outcome for each in judged if not each.verdict.is_wrong)
        outcomes[Outcome.SAME] += len(suspects) - len(guilty)
        wrong: dict[tuple[str, str], Judged] = {}
        for found in map(self._narrowed, guilty):
            earlier = wrong.setdefault((found.claim.before, found.claim.after), found)
            earlier.claim.uses += [] if earlier is found else found.claim.uses
        return outcomes, list(wrong.values())

    def _judge_all(self) -> Iterator[Judged]:
        match, cuts = self.cutter.match, dict[str, str]()
        for claim in match.claims:
            is_large = cuts and self.cutter.is_larger(claim.before, _LARGEST_UNCUT)
            judged = self._judge(claim, set(), cuts) if is_large else None
            yield judged if judged and not judged.verdict.is_wrong else self._in_context(claim)
            is_computed = claim.before in match.before.producers and claim.after in match.after.producers
            if is_computed and match.shared.isdisjoint((claim.before, claim.after)):
                cuts[claim.after] = claim.before

    def _judge(self, claim: Claim, through: set[str], cuts: Mapping[str, str]) -> Judged:
        region = self.cutter.cut(claim.before, claim.after, through, cuts)
        facts = self.facts[id(claim.graph)]
        return Judged(claim, region, self.laboratory.compare(region, self.cutter.match, self.cutter.values, facts))

    def _in_context(self, claim: Claim) -> Judged:
        """A rewrite may rely on where its inputs come from, so a wrong one is tried again with their nodes."""
        first = judged = self._judge(claim, set(), {})
        for _ in range(_MOST_STEPS_BACK if first.verdict.is_wrong else 0):
            lonely = set(judged.region.before.leaves.values()) ^ set(judged.region.after.leaves.values())
            if not (wider := set(filter(self.cutter.can_widen, lonely))):
                break
            judged = self._judge(claim, {*judged.region.through, *wider}, {})
            if judged.verdict.outcome is Outcome.SAME:
                return judged
        return first

    def _still_wrong_further_on(self, suspects: list[Judged]) -> list[Judged]:
        """A difference does no harm if the nodes that read it give the same result all the same.

        So it is with Relu(Relu(x)), a narrowed index, or two Reshapes that are dropped from around a Gelu.
        """
        judge, failing = self, suspects
        relabelled = {each.claim.before for each in suspects if _relabels(each.region)}
        doubtful = {each.claim.before for each in suspects}
        for step in range(_MOST_STEPS_ON):
            passing_on = [each for each in failing if not step or each.verdict.outcome is Outcome.OTHER_TYPE]
            if not (readers := {name for each in passing_on for name in judge._readers_of(each)}):
                break
            judge = replace(judge, cutter=replace(judge.cutter, match=judge.cutter.match.demoting(readers)))
            failing = []
            for each in judge._judge_all():
                inside = doubtful.intersection(each.values)
                is_cleared = each.verdict.outcome is Outcome.SAME_SHAPE and inside <= relabelled
                if each.verdict.is_wrong or (inside and each.verdict.outcome is not Outcome.SAME and not is_cleared):
                    failing.append(each)
        tainted = {name for each in failing for name in each.values}
        return [each for each in suspects if each.claim.before in tainted]

    def _readers_of(self, judged: Judged) -> list[str]:
        """The outputs of the nodes that read it. Another type passes on through element-wise and copying ops."""
        names = [name for user, _ in judged.claim.uses if isinstance(user, NodeProto) for name in user.output if name]
        for name in names if judged.verdict.outcome is Outcome.OTHER_TYPE else ():
            value = self.cutter.values[name]
            if len(names) < _MOST_TAKEN_IN and value.producer and value.producer.op in _PASSING_ON:
                names += [
                    output.name for node in value.consumers for output in node.outputs if output.name not in names
                ]
        return list(filter(self.cutter.can_widen, names))

    def _narrowed(self, wrong: Judged) -> Judged:
        """Neighbouring rewrites share a region. Look for the values inside it at which it can be split."""
        claim, region, cuts = wrong.claim, wrong.region, dict[str, str]()
        inner = itertools.product(region.before.computed[:-1], region.after.computed[:-1])
        guesses = [
            Claim(*pair, claim.graph)
            for pair in itertools.islice(inner, _MOST_GUESSES)
            if self.cutter.match.shared.isdisjoint(pair)
        ]
        for guess in guesses:
            if guess.after not in cuts and self._judge(guess, set(), {}).verdict.outcome is Outcome.SAME:
                cuts[guess.after] = guess.before
        for guess in guesses:
            guess.uses = [(n, k) for n in region.after.nodes for k, name in enumerate(n.input) if name == guess.after]
            if guess.uses and guess.after not in cuts:
                rest = self._judge(claim, set(), cuts | {guess.after: guess.before})
                if rest.verdict.outcome is Outcome.SAME and (part := self._judge(guess, set(), cuts)).verdict.is_wrong:
                    return part
        part = self._judge(claim, set(), cuts)
        return part if part.verdict.is_wrong else wrong


def _relabels(region: Region) -> bool:
    """Whether it may give the same elements under another shape or dtype, which equal shapes further on would clear."""
    return any(node.op_type in ("Reshape", "Cast") for node in (*region.before.nodes, *region.after.nodes))
