"""Keeping the bytes of large weights away from onnxsim, without losing its fusions.

A weight goes to onnxsim in one of three ways:
- inline, if a fusion needs its values. Only a batch at a time goes inline, over several runs.
- as a stub, a constant with no bytes, if fusions only ask that it be constant. It is listed as an
  output too, which keeps onnxsim from merging it with the other stubs.
- as a graph input.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from onnx import ModelProto, helper

from onnxsim_guard.analysis.result import Analysis
from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import Context, Value
from onnxsim_guard.sizes import MIB
from onnxsim_guard.storage import tuning
from onnxsim_guard.storage.weights import is_external, is_plain
from onnxsim_guard.upstream import fusions
from onnxsim_guard.upstream.pitfalls import LONGEST_STORED_VECTOR

_LARGEST_OPERAND = 128 * MIB
_IDENTITY_READERS = frozenset({"Add", "And", "Div", "Mul", "Or", "Pow", "Sub"})


@dataclass
class Aside:
    as_inputs: list[Value] = field(default_factory=list)
    stubs: list[Value] = field(default_factory=list)
    inline: list[Value] = field(default_factory=list)
    # Whether some fusion has yet to get its turn.
    unfinished: bool = False

    def apply(self, model: ModelProto) -> None:
        main = model.graph
        inputs = {value.name for value in main.input}
        hidden = inputs | {value.name for value in self.as_inputs}
        for graph in scopes.graphs(main):
            scopes.keep_only(graph.initializer, lambda tensor: tensor.name not in hidden)
        main.ClearField("sparse_initializer")
        main.input.extend(
            helper.make_value_info(v.name, v.type.to_proto()) for v in self.as_inputs if v.name not in inputs
        )
        main.output.extend(helper.make_value_info(value.name, value.type.to_proto()) for value in self.stubs)


def hide_only(context: Context, names: Iterable[str]) -> Aside:
    """Hide the named constants, and those that onnxsim must not take for constants or would lose."""
    sparse = (tensor.values.name for tensor in context.model.graph.sparse_initializer)
    values = context.graph.values
    # onnxsim has its own way with variables that no caller can feed, and reads small ones for shapes.
    shows_small = not context.options.initializers_as_constants
    tensors = (values[name].tensor for name in sorted(context.premises.variables) if name in values)
    variables = (tensor.name for tensor in tensors if tensor and (is_external(tensor) or not shows_small))
    return Aside([values[name] for name in dict.fromkeys([*names, *sparse, *variables])])


def large_weights(analysis: Analysis) -> list[Value]:
    return [
        value
        for value in analysis.values.values()
        if value.constant
        and value.tensor
        and is_external(value.tensor)
        and value.nbytes >= tuning.LARGE_WEIGHT
        # A body cannot return a graph input.
        and not (value.exported and value.scope is not analysis.graphs[0])
    ]


def choose(context: Context, shielded: Iterable[str], already_inline: set[str]) -> Aside:
    """`already_inline` names the weights that have had their turn in an earlier run."""
    analysis, aside = context.graph, hide_only(context, shielded)
    hidden = set(aside.as_inputs)
    large = [value for value in large_weights(analysis) if value not in hidden]
    if sum(value.nbytes for value in large) <= tuning.SMALL_MODEL:
        return aside
    if not context.options.perform_optimization:
        aside.as_inputs += large
        return aside

    def waiting(groups: Iterable[list[Value]]) -> list[list[Value]]:
        return [group for group in groups if any(value.name not in already_inline for value in group)]

    # The attention fusion would read a stub, so it gets runs that have none.
    fuses_attention = context.switches.runs("fuse_attention")
    attention = waiting(fusions.attention_weights(analysis)) if fuses_attention else []
    room = tuning.BATCH
    for group in attention + waiting([value] for value in large if _values_matter(analysis, value)):
        if room > 0:
            aside.inline += group
            room -= sum(value.nbytes for value in group)
        else:
            aside.unfinished = True
    aside.unfinished |= bool(attention)
    inline = set(aside.inline)
    for value in large:
        if value in inline or (len(shape := value.type.static or ()) == 1 and shape[0] <= LONGEST_STORED_VECTOR):
            continue
        if not attention and value.scope is analysis.graphs[0] and fusions.is_matrix_weight(value):
            aside.stubs.append(value)
        else:
            aside.as_inputs.append(value)
    return aside


def _values_matter(analysis: Analysis, value: Value) -> bool:
    if any(node.inputs[1:2] == [value] and fusions.scaling_of(node) for node in value.consumers):
        return True
    if value.scope is not analysis.graphs[0] and fusions.is_matrix_weight(value):
        return True  # A body's weight cannot be an output of the model, so it cannot be a stub.
    if value.nbytes > _LARGEST_OPERAND or not any(node.op in _IDENTITY_READERS for node in value.consumers):
        return False
    return fusions.is_scale_in_chain(value) or _may_be_neutral_or_mask(analysis, value)


def _may_be_neutral_or_mask(analysis: Analysis, value: Value) -> bool:
    """onnxsim drops an operand of all zeros or all ones, and recognises a causal mask."""
    if value.tensor is None or not is_plain(value.type.dtype):
        return False
    elements = analysis.evaluator.stored(value, lazily=True).reshape(-1)
    sample = elements[np.linspace(0, elements.size - 1, 16, dtype=np.int64)]
    shape = value.type.static or ()
    is_mask = len(shape) == 4 and shape[:2] == (1, 1) and shape[2] == shape[3] and sample[0] == 0
    # Only grouped-query attention, which repeats its keys with an Expand, is matched by its mask.
    is_mask = is_mask and any(node.op == "Expand" and not node.constant for node in analysis.nodes)
    return bool(is_mask or (sample == 0).all() or (sample == 1).all())
