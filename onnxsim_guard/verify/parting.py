"""Where two models part: the first value that both have by name, and whose difference reaches an output."""

from collections.abc import Callable, Iterator
from typing import Any

from onnx import GraphProto

from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.gate.difference import Difference
from onnxsim_guard.ir import scopes
from onnxsim_guard.sizes import MIB
from onnxsim_guard.verify import instruments
from onnxsim_guard.verify.bench import Arrays, Bench

# Values are fetched so many elements at a time, or more if that would take more runs than this.
_ELEMENTS_AT_ONCE, _MOST_RUNS = 32 * MIB, 24

Judge = Callable[[Any, Any], Difference | None]


def find_parting(
    analysis: Analysis, first: Bench, second: Bench, feeds: Arrays, judge: Judge, output: str
) -> tuple[str, Difference] | None:
    """`analysis` is of the first model. None where no inner value differs."""
    for bench in (first, second):
        instruments.seed_random_ops(bench.model)
    own = {name for node in first.model.graph.node for name in node.output}
    values = (analysis.values.get(name) for node in second.model.graph.node for name in node.output if name in own)
    shared = [value.name for value in values if value and value.type.dtype and not value.constant]
    differences: dict[str, Difference] = {}
    for batch in _batches(first, shared, feeds):
        sides = (bench.run(instruments.with_outputs(bench.model, batch), [feeds])[0] for bench in (first, second))
        differences |= {name: found for name, *pair in zip(batch, *sides, strict=True) if (found := judge(*pair))}
    # A value may keep its name and take another layout or scale. Then the models agree again further on.
    plain = {name for name, found in differences.items() if not found.may_be_rounding} | differences.keys() & {output}
    lasting = _upstream(second.model.graph, [value.name for value in second.model.graph.output], set(shared) - plain)
    return next(((name, differences[name]) for name in shared if name in plain and name in lasting), None)


def _batches(bench: Bench, names: list[str], feeds: Arrays) -> Iterator[list[str]]:
    sizes = list(map(int, bench.run(instruments.with_outputs(bench.model, names, "Size"), [feeds])[0])) if names else []
    most, start, held = max(_ELEMENTS_AT_ONCE, sum(sizes) // _MOST_RUNS), 0, 0
    for end, size in enumerate(sizes, 1):
        if (held := held + size) >= most or end == len(names):
            yield names[start:end]
            start, held = end, 0


def _upstream(graph: GraphProto, outputs: list[str], agreed: set[str]) -> set[str]:
    found = set(outputs) - agreed
    for node in reversed(graph.node):
        if not found.isdisjoint(node.output):
            found.update(name for name in scopes.reads(node) if name not in agreed)
    return found
