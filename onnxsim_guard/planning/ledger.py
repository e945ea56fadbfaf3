"""The running account of a plan: which constant steps stay, and what folding more would cost."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from onnxsim_guard.planning.dataflow import Step, Value
from onnxsim_guard.planning.projection import Projection

# How far back a quote for a single step looks. It keeps long held chains linear.
REACH = 256


@dataclass(frozen=True)
class Quote:
    """The effect of folding `steps`: net bytes, and the steps that go, those that only fed them included."""

    steps: Sequence[Step]
    added: int
    removed: Sequence[Step]
    released: dict[Value, int]


class Ledger:
    def __init__(self, projection: Projection) -> None:
        # Dicts keep the running order, so that plans do not depend on hashing.
        self.kept = {step: None for step in projection.steps if step.constant}
        self.removed: list[Step] = []
        self.added = 0
        self._released: defaultdict[Value, int] = defaultdict(int)

    def uses(self, value: Value) -> int:
        return len(value.readers) + value.exported - self._released.get(value, 0)

    def is_stored(self, value: Value) -> bool:
        return value.constant and value.producer not in self.kept and self.uses(value) > 0

    def among_kept(self, steps: Iterable[Step]) -> list[Step]:
        return [step for step in steps if step in self.kept]

    def quote(self, steps: Sequence[Step], reach: int | None = None) -> Quote:
        """With a `reach`, the quote may overstate the cost, and must not be committed."""
        removed, gone = list(steps), set(steps)
        released: defaultdict[Value, int] = defaultdict(int)
        freed = 0
        for step in removed:
            for value in step.reads:
                if not value.constant:
                    continue
                released[value] += 1
                producer = value.producer
                if released[value] < self.uses(value) or producer in gone:
                    continue
                if producer is None or producer not in self.kept:
                    freed += value.nbytes
                elif (reach is None or len(removed) < reach) and all(
                    released.get(output, 0) == self.uses(output) for output in producer.outputs
                ):
                    gone.add(producer)
                    removed.append(producer)
        outputs = (value for step in steps for value in step.outputs)
        stored = sum(value.nbytes for value in outputs if self.uses(value) > released.get(value, 0))
        return Quote(steps, stored - freed, removed, released)

    def commit(self, quote: Quote) -> None:
        for step in quote.removed:
            del self.kept[step]
        for value, count in quote.released.items():
            self._released[value] += count
        self.removed += quote.removed
        self.added += quote.added

    def values_to_store(self) -> list[Value]:
        return [value for step in self.removed for value in step.outputs if self.uses(value) > 0]
