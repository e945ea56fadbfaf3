"""GRU, LSTM and RNN of a fixed length, written out step by step.

A state keeps the shape [1, batch, hidden], so no Reshape is needed and the batch may be free. None is a state of zeros.
"""

from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.passes.engine import Builder, Node, Operand, Rewritten, rule
from onnxsim_guard.passes.engine.drafting import cast, clamp, like, plus, results_of
from onnxsim_guard.passes.lowerings.activations import PARAMETERS, NamedActivation
from onnxsim_guard.policy.unrolling import MOST_NODES

_X, _W, _R, _BIAS, _LENGTHS, _FIRST_STATE, _FIRST_CELL, _PEEPHOLES = range(8)
_DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_MOST_NODES_IN_A_STEP = 40
_SWAP = [1, 0, 2]


@rule(ops.RECURRENT, since_opset=7)
def unroll_recurrence(op: Builder, node: Node) -> Rewritten:
    x, is_batch_first = node.input(_X), bool(op.graph.setting(node, "layout"))
    direction = op.graph.setting(node, "direction")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    steps = x.sizes[is_batch_first] if x.sizes and x.rank == 3 else None
    hidden, activations = op.graph.setting(node, "hidden_size"), _activations(op, node, len(backwards))
    if not isinstance(steps, int) or not steps or not hidden or not activations or not x.type.dtype:
        return None
    if len(op.graph.nodes) + steps * len(backwards) * _MOST_NODES_IN_A_STEP > MOST_NODES:
        return None

    def by_direction(place: int) -> Sequence[Operand]:
        if (value := node.optional(place)) is None:
            return [None] * len(backwards)
        is_swapped = is_batch_first and place in (_FIRST_STATE, _FIRST_CELL)
        return _split(op, op.Transpose(value, perm=_SWAP) if is_swapped else value, [1] * len(backwards), 0)

    given = {place: by_direction(place) for place in (_W, _R, _BIAS, _FIRST_STATE, _FIRST_CELL, _PEEPHOLES)}
    sequence = op.Transpose(x, perm=_SWAP) if is_batch_first else x
    masks, runs = _masks(op, node, steps), []
    for side, is_backward in enumerate(backwards):
        own = {place: parts[side] for place, parts in given.items()}
        cell = _CELLS[node.op](op, node, own, activations[side])
        first = [own[_FIRST_STATE], own[_FIRST_CELL]][: 2 if node.op == "LSTM" else 1]
        runs.append(_run(cell, cell.inputs(sequence, steps), first, masks, is_backward))

    def every_step() -> Operand:
        sides = [op.Unsqueeze(_joined(op, rows, 0), axes=[1]) for rows, _ in runs]
        return op.Transpose(_joined(op, sides, 1), perm=[2, 0, 1, 3]) if is_batch_first else _joined(op, sides, 1)

    def last(place: int) -> Operand:
        states = _joined(op, [finals[place] for _, finals in runs], 0)
        return op.Transpose(states, perm=_SWAP) if is_batch_first else states

    return results_of(node, every_step, lambda: last(0), lambda: last(1))


def _activations(op: Builder, node: Node, sides: int) -> list[list[NamedActivation]] | None:
    """For each direction. Each takes the next alpha and beta, if it has a use for them."""
    defaults, spelt = _DEFAULT_ACTIVATIONS[node.op], {name.lower(): name for name in PARAMETERS}
    names = [name.decode() for name in op.graph.setting(node, "activations") or ()] or defaults * sides
    left = {name: list(op.graph.setting(node, f"activation_{name}") or ()) for name in ("alpha", "beta")}
    found = []
    for name in (spelt.get(name.lower(), name) for name in names):
        found.append(
            NamedActivation(name, {key: left[key].pop(0) for key in PARAMETERS.get(name, ()) if left.get(key)})
        )
    count = len(defaults)
    if len(found) < sides * count or not all(each.is_known for each in found):
        return None
    return [found[side * count : (side + 1) * count] for side in range(sides)]


def _masks(op: Builder, node: Node, steps: int) -> Sequence[Operand]:
    """For each step, 1 for the samples that are so long and 0 for the others. Empty if all have the full length."""
    x, lengths = node.input(_X), node.optional(_LENGTHS)
    if lengths is None or set(op.graph.evaluator.listed(lengths) or [None]) == {steps}:
        return []
    column = op.Unsqueeze(op.Cast(lengths, to=TensorProto.FLOAT), axes=[0, 2])
    ahead = op.Sub(column, np.arange(steps, dtype=np.float32).reshape(-1, 1, 1))
    mask = clamp(op, ahead, np.array(0, np.float32), np.array(1, np.float32))
    return _split(op, cast(op, mask, TensorProto.FLOAT, x.type.dtype), [1] * steps, 0)


def _run(
    cell: "_Cell", inputs: list[tuple[Operand, ...]], states: list[Operand], masks: Sequence[Operand], is_backward: bool
) -> tuple[list[Operand], list[Operand]]:
    """The result of each step, and the last states. Past its length, a sample gives 0 and keeps its state."""
    op, rows = cell.op, list[Operand]()
    for step in range(len(inputs))[:: -1 if is_backward else 1]:
        new = cell.step(*inputs[step], *states)
        if masks:
            new, idle = [op.Mul(state, masks[step]) for state in new], op.Sub(like(cell.x, 1), masks[step])
            states = [plus(op, now, _times(op, was, idle)) for now, was in zip(new, states, strict=True)]
        else:
            states = new
        rows.append(new[0])
    if masks:  # onnxruntime ends a sample of no length on 0, whatever it started from.
        states = [op.Mul(state, masks[0]) for state in states]
    return rows[:: -1 if is_backward else 1], states


class _Cell:
    """One direction of an RNN. Its weights are cut and transposed by nodes, which the policy then folds."""

    gates = 1

    def __init__(self, op: Builder, node: Node, given: dict[int, Operand], activations: list[NamedActivation]) -> None:
        self.op, self.x, self._node, self._given, self._activations = op, node.input(_X), node, given, activations
        self._hidden: int = op.graph.setting(node, "hidden_size")
        self._recurrence = self._matrix(_R)
        self._biases = self._vectors(_BIAS, [self.gates * self._hidden] * 2)

    def inputs(self, sequence: Operand, steps: int) -> list[tuple[Operand, ...]]:
        """What each step takes from the input. One product serves them all."""
        projected = self._projected(sequence, plus(self.op, *self._biases))
        return list(zip(_split(self.op, projected, [1] * steps, 0)))

    def step(self, *operands: Operand) -> list[Operand]:
        """From the step's inputs and the old states, the new states."""
        projected, state = operands
        return [self._gate(0, plus(self.op, projected, self._product(state, self._recurrence)))]

    def _matrix(self, place: int) -> str:
        return self.op.Transpose(self.op.Squeeze(self._given[place], axes=[0]), perm=[1, 0])

    def _vectors(self, place: int, lengths: list[int]) -> Sequence[Operand]:
        if (row := self._given[place]) is None:
            return [None] * len(lengths)
        return _split(self.op, self.op.Squeeze(row, axes=[0]), lengths, 0)

    def _projected(self, sequence: Operand, bias: Operand) -> Operand:
        return plus(self.op, self.op.MatMul(sequence, self._matrix(_W)), bias)

    def _product(self, state: Operand, matrix: Operand) -> Operand:
        return None if state is None else self.op.MatMul(state, matrix)

    def _gate(self, activation: int, total: Operand) -> str:
        if (bound := self.op.graph.setting(self._node, "clip")) is not None:
            total = clamp(self.op, total, like(self.x, -bound), like(self.x, bound))
        return self._activations[activation].of(self.op, total, self.x)


class _GruCell(_Cell):
    gates = 3

    def __init__(self, op: Builder, node: Node, given: dict[int, Operand], activations: list[NamedActivation]) -> None:
        super().__init__(op, node, given, activations)
        self._resets_late = bool(op.graph.setting(node, "linear_before_reset"))
        self._widths = [2 * self._hidden, self._hidden]
        self._to_gates, self._to_candidate = _split(op, self._recurrence, self._widths, 1)
        outer, inner = self._biases
        self._late_bias: Operand = None
        if self._resets_late and inner is not None:  # The reset gate scales that part, so it cannot be added ahead.
            early, self._late_bias = _split(op, inner, self._widths, 0)
            self._biases = [outer, op.Concat(early, like(self.x, [0] * self._hidden), axis=0)]

    def inputs(self, sequence: Operand, steps: int) -> list[tuple[Operand, ...]]:
        parts = _split(self.op, self._projected(sequence, plus(self.op, *self._biases)), self._widths, 2)
        return list(zip(*(_split(self.op, part, [1] * steps, 0) for part in parts), strict=True))

    def step(self, *operands: Operand) -> list[Operand]:
        op, (for_gates, for_candidate, state) = self.op, operands
        gates = self._gate(0, plus(op, for_gates, self._product(state, self._to_gates)))
        update, reset = _split(op, gates, [self._hidden] * 2, 2)
        if self._resets_late:
            recalled = _times(op, plus(op, self._product(state, self._to_candidate), self._late_bias), reset)
        else:
            recalled = self._product(_times(op, state, reset), self._to_candidate)
        candidate = self._gate(1, plus(op, for_candidate, recalled))
        return [plus(op, op.Mul(op.Sub(like(self.x, 1), update), candidate), _times(op, state, update))]


class _LstmCell(_Cell):
    gates = 4

    def __init__(self, op: Builder, node: Node, given: dict[int, Operand], activations: list[NamedActivation]) -> None:
        super().__init__(op, node, given, activations)
        self._peepholes = self._vectors(_PEEPHOLES, [self._hidden] * 3)

    def step(self, *operands: Operand) -> list[Operand]:
        op, (projected, state, memory) = self.op, operands
        totals = _split(op, plus(op, projected, self._product(state, self._recurrence)), [self._hidden] * 4, 2)

        def gate(place: int, seen: Operand) -> str:
            return self._gate(0, plus(op, totals[place], _times(op, seen, self._peepholes[place])))

        admit = gate(0, memory)
        if memory is not None:
            is_coupled = op.graph.setting(self._node, "input_forget")
            memory = op.Mul(memory, op.Sub(like(self.x, 1), admit) if is_coupled else gate(2, memory))
        memory = plus(op, op.Mul(admit, self._gate(1, totals[3])), memory)
        return [op.Mul(gate(1, memory), self._activations[2].of(op, memory, self.x)), memory]


_CELLS = {"RNN": _Cell, "GRU": _GruCell, "LSTM": _LstmCell}


def _split(op: Builder, tensor: Operand, lengths: list[int], axis: int) -> Sequence[Operand]:
    return [tensor] if len(lengths) == 1 else op.node_with(len(lengths), "Split", tensor, axis=axis, split=lengths)


def _joined(op: Builder, parts: Sequence[Operand], axis: int) -> Operand:
    return parts[0] if len(parts) == 1 else op.Concat(*parts, axis=axis)


def _times(op: Builder, first: Operand, second: Operand) -> Operand:
    return None if first is None or second is None else op.Mul(first, second)
