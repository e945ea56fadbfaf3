"""Choosing for whole constant regions at once which steps are worth their bytes."""

from collections import Counter
from collections.abc import Sequence

from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.flow import SINK, SOURCE, UNCUTTABLE, Network
from onnxsim_guard.planning.ledger import Ledger

# Steps that share only a constant this small are still separate folds.
_SHARED_FREELY = 1024


def worth_folding(ledger: Ledger, foldable: Sequence[Step], price: int) -> list[Step]:
    """The steps to fold so that `bytes stored + price * steps kept` is least. Ties fold.

    In the cut, a step on the source side is kept and a value on that side is needed. A needed
    value is paid for unless its producer is kept, and a kept step needs all that it reads.
    """
    inside = set(foldable)
    inner_uses = Counter(value for step in foldable for value in step.reads)
    network = Network()
    for step in foldable:
        if price:
            network.connect(step, SINK, price)
        for value in step.reads:
            if value.constant:
                network.connect(step, value, UNCUTTABLE)
    for value in dict.fromkeys([*inner_uses, *(value for step in foldable for value in step.outputs)]):
        needed_outside = ledger.uses(value) > inner_uses[value]
        if value.producer in inside:
            network.connect(value, value.producer, value.nbytes)
            if needed_outside:
                network.connect(SOURCE, value, UNCUTTABLE)
        elif ledger.is_stored(value) and not needed_outside:
            network.connect(value, SINK, value.nbytes)
    kept = network.source_side()
    return [step for step in foldable if step not in kept]


def separate_folds(steps: Sequence[Step]) -> list[list[Step]]:
    """Group the steps that feed each other or share a sizeable source, keeping their order."""
    leaders = {step: step for step in steps}

    def leader(step: Step) -> Step:
        while leaders[step] is not step:
            leaders[step] = step = leaders[leaders[step]]
        return step

    first_readers: dict[Value, Step] = {}
    for step in steps:
        for value in step.sources:
            if value.producer and value.producer in leaders:
                leaders[leader(step)] = leader(value.producer)
            elif value.nbytes > _SHARED_FREELY:
                leaders[leader(step)] = leader(first_readers.setdefault(value, step))
    groups: dict[Step, list[Step]] = {}
    for step in steps:
        groups.setdefault(leader(step), []).append(step)
    return list(groups.values())
