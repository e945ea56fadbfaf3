"""Computing constant values, with no more in memory than the node at hand needs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.runtime import Kernels, RunError
from onnxsim_guard.sizes import KIB, MIB
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.symbolic.tensors import Tensor

SMALL_ELEMENTS = 1024
_SMALL_STRING_BYTES = 16 * KIB
# The most that is allocated just to learn something about a value.
PROBE_BYTES = 256 * MIB
_LONGEST_RUN = 64


def is_small(value: Value) -> bool:
    elements = value.type.elements
    return elements is not None and elements <= SMALL_ELEMENTS and value.string_bytes <= _SMALL_STRING_BYTES


def fingerprint(array: np.ndarray) -> bytes:
    return repr(array.tolist()).encode() if array.dtype == object else array.tobytes()


class Run(NamedTuple):
    """The nodes to run at once to get the last one's outputs, and the values to feed them."""

    nodes: list[Node]
    feeds: list[Value]


def run_for(node: Node) -> Run:
    """onnxruntime keeps float32 precision from one float16 op to the next, so those run together."""
    if not any(map(_is_unrounded, node.reads)):
        return Run([node], node.reads)
    ordered: dict[Node, None] = {}
    entered = {node}

    def visit(current: Node) -> None:
        for value in filter(_is_unrounded, current.reads):
            if value.producer and value.producer not in entered and len(entered) < _LONGEST_RUN:
                entered.add(value.producer)
                visit(value.producer)
        ordered[current] = None

    visit(node)
    reads = dict.fromkeys(value for member in ordered for value in member.reads)
    return Run(list(ordered), [value for value in reads if value.producer not in ordered])


@dataclass
class Evaluator:
    weights: Weights
    kernels: Kernels
    # Results of inference and evaluation, shared by all analyses of one model.
    memo: dict[Any, Any] = field(default_factory=dict)
    # Outputs of the nodes that onnxruntime could not run, with its reason.
    unrunnable: dict[str, str] = field(default_factory=dict)

    def content(self, value: Value) -> np.ndarray | None:
        """The elements of a small value that is stored or already worked out."""
        if value.content is None and value.tensor is not None and is_small(value):
            value.content = self.weights.array(value.tensor)
        return value.content

    def listed(self, value: Value | None) -> Any:
        """The elements of a small value that is the same in every run, as plain Python. Otherwise None."""
        content = None if value is None else self.content(value) if value.constant else value.known_sizes
        return None if content is None else content.tolist()

    def scalar(self, value: Value) -> Any:
        """The one element of a constant, or None if it has another size or is not known."""
        content = self.content(value) if value.constant else None
        return content.item() if content is not None and content.size == 1 else None

    def stored(self, value: Value, *, lazily: bool = False) -> np.ndarray:
        """The elements of a value that needs no node. `lazily`, they are read only where they are touched."""
        if value.content is not None:
            return value.content
        assert value.tensor is not None
        return self.weights.array(value.tensor, lazily=lazily)

    def symbolic(self, value: Value) -> Tensor:
        """The value as the symbolic rules take it."""
        if value.symbolic is None:
            content = self.content(value) if value.constant else None
            dtype = value.type.dtype
            value.symbolic = Tensor(dtype, value.sizes) if content is None else Tensor.of_array(content, dtype)
        return value.symbolic

    def probe(self, value: Value) -> np.ndarray | None:
        """The elements of a value that is the same in every run, unless that takes much memory or cannot be done."""
        if not value.constant:
            return value.known_sizes
        if value.peak is None or value.peak > PROBE_BYTES:
            return None
        return next((array for _, array in self.evaluate([value])), None)

    def evaluate(self, wanted: Iterable[Value]) -> Iterator[tuple[Value, np.ndarray]]:
        """Yield each value that can be computed. A node that fails goes into `unrunnable`."""
        targets = dict.fromkeys(wanted)
        yield from ((value, self.stored(value)) for value in targets if not _needs_node(value))
        runs = _runs_toward(targets)
        uses = Counter(value for run in runs.values() for value in run.feeds)
        arrays: dict[Value, np.ndarray] = {}
        for node, run in runs.items():
            if all(value in arrays or not _needs_node(value) for value in run.feeds):
                arrays.update(self._perform(run, arrays))
            for value in run.feeds:
                uses[value] -= 1
            for value in (*run.feeds, *node.outputs):
                if value in arrays and value in targets and value.producer is node:
                    yield value, arrays[value]
                if not uses[value]:
                    arrays.pop(value, None)

    def _perform(self, run: Run, arrays: dict[Value, np.ndarray]) -> dict[Value, np.ndarray]:
        last = run.nodes[-1]
        feeds = {value.name: arrays[value] if value in arrays else self.stored(value) for value in run.feeds}
        try:
            results = self.kernels.run_together([node.proto for node in run.nodes], feeds)
        except RunError as error:
            self.unrunnable[last.output.name] = str(error)
            return {}
        return dict(zip(last.outputs, results, strict=True))


def _is_unrounded(value: Value) -> bool:
    producer = value.producer
    return value.type.dtype == TensorProto.FLOAT16 and producer is not None and not producer.has_bodies


def _needs_node(value: Value) -> bool:
    return value.content is None and value.tensor is None


def _runs_toward(targets: Iterable[Value]) -> dict[Node, Run]:
    """Depth first, so that one result is finished, and can be freed, before the next is begun."""
    ordered: dict[Node, Run] = {}
    for target in targets:
        path = [target.producer] if target.producer and _needs_node(target) else []
        while path:
            run = run_for(path[-1])
            producers = (value.producer for value in run.feeds if _needs_node(value))
            missing = [node for node in producers if node and node not in ordered]
            if missing:
                path += missing
            else:
                ordered[path.pop()] = run
    return ordered
