"""From a tool's outcomes on the models of op_forms.py to the data in onnxsim_guard/options/support."""

import json
from collections import defaultdict
from functools import cache
from itertools import combinations

from onnx import defs, helper

from onnxsim_guard import ops, simplify_safe
from onnxsim_guard.ir import scopes
from onnxsim_guard.legality.features import (
    DEFAULTS_LEFT_OUT,
    DEFAULTS_WRITTEN,
    defaults_in,
    features_of,
    shared_features,
)
from onnxsim_guard.options import Options
from onnxsim_guard.options.support import EVERY_OP, LACKING, has_form
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.storage.reading import read
from onnxsim_guard.storage.weights import Weights
from scripts.converters import op_forms
from scripts.converters.op_models import op_model

# Ops that every tool takes, and that changed in many opsets.
_COMMON = (
    "@13 c = Conv <kernel_shape = [1, 1]> (a, W(4, 8, 1, 1)); r = Relu(c); p = "
    "MaxPool <kernel_shape = [2, 2], strides = [1, 1]> (r); "
    "t = Transpose <perm = [0, 2, 3, 1]> (p); f = Reshape(t, [1, 45, 4]); s = Softmax <axis = 2> (f); "
    "m = ReduceMean <axes = [-1]> (f); y = Add(s, m)"
)
_LONGEST_FORM = 4
_WAYS = DEFAULTS_LEFT_OUT, DEFAULTS_WRITTEN
_OPSETS = range(7, min(ops.NEWEST_OPSET, defs.onnx_opset_version()) + 1)


@cache
def op_models():
    return {line: op_model(line) for line in op_forms.lines()}


@cache
def opset_models():
    common = op_model(_COMMON)
    return {
        opset: common._replace(model=simplify_safe(common.model, target_opset_version=opset).model) for opset in _OPSETS
    }


def _graph_of(model):
    source = read(model, Weights())
    return prepare(source.model, source.weights, Options(), Budget.of(Options(), source.size, 0)).graph


def _nodes(graph):
    return [node for node in graph.nodes if not node.depth]


def _spellings(sample):
    """The sample with every default of its node left out, and with all of them written out."""
    graph, bare, full = _graph_of(sample.model), scopes.copy_of(sample.model), scopes.copy_of(sample.model)
    left_out, written = defaults_in(graph, _nodes(graph)[sample.place])
    scopes.keep_only(bare.graph.node[sample.place].attribute, lambda entry: entry.name not in written)
    full.graph.node[sample.place].attribute.extend(helper.make_attribute(*pair) for pair in left_out.items())
    return {DEFAULTS_LEFT_OUT: sample._replace(model=bare), DEFAULTS_WRITTEN: sample._replace(model=full)}


def measurement(version, works):
    """`works` takes samples by label, and gives the labels of those that the tool converts, runs and gets right."""
    samples = op_models()
    working = works({(line, way): each for line, sample in samples.items() for way, each in _spellings(sample).items()})
    shown, failed, refuses, fussy = defaultdict(list), [], defaultdict(set), defaultdict(list)
    shared = {True: set(), False: set()}
    for line, sample in samples.items():
        failing = [way for way in _WAYS if (line, way) not in working]
        graph, is_shown = _graph_of(sample.model), len(failing) < len(_WAYS)
        on_trial = _nodes(graph)[sample.place]
        for node in (node for node in _nodes(graph) if node is on_trial or (is_shown and not node.constant)):
            features = features_of(graph, node).difference(_WAYS)
            shared[is_shown].update(shared_features(node))
            shown[node.op].append(features) if is_shown else failed.append((node.op, features))
            if is_shown and failing and node is on_trial:
                fussy[node.op].append((failing[0], features))
    for op, cases in fussy.items():
        is_one_way = len({way for way, _ in cases}) == 1
        usual = set.intersection(*shown[op])
        refuses[op] |= {(way,) if is_one_way else (way, *sorted(features - usual)) for way, features in cases}
    everywhere = shared[False] - shared[True]
    refuses[EVERY_OP] = {(feature,) for feature in everywhere}
    for op, features in failed:
        if op in shown and features.isdisjoint(everywhere):
            refuses[op].update(_forms_at_fault(features, shown[op]))
    opsets = works(opset_models())
    return {
        "version": version,
        "opsets": [min(opsets), max(opsets)],
        "takes": sorted(shown),
        "refuses": {op: _widest(forms) for op, forms in sorted(refuses.items()) if forms},
    }


def _widest(forms):
    """Without those that are special cases of another."""
    return sorted(list(form) for form in forms if not any(set(other) < set(form) for other in forms))


def _forms_at_fault(features, working):
    """The shortest forms that the failed node has and no working node does. What it has counts before what it lacks."""
    marks = [*sorted(features), *(f"{LACKING}{feature}" for feature in sorted(set().union(*working) - features))]
    for length in range(1, _LONGEST_FORM + 1):
        if forms := [form for form in combinations(marks, length) if not any(has_form(each, form) for each in working)]:
            return [form for form in forms if features.issuperset(form)] or forms
    return [tuple(sorted(features - set.intersection(*working)))]  # A node just like it works.


def as_text(measured):
    """JSON with a line for each op, so that two runs are easy to compare."""
    refuses = ",\n".join(f"    {json.dumps(op)}: {json.dumps(forms)}" for op, forms in measured["refuses"].items())
    others = "".join(f"  {json.dumps(key)}: {json.dumps(measured[key])},\n" for key in ("version", "opsets", "takes"))
    return f'{{\n{others}  "refuses": {{\n{refuses}\n  }}\n}}\n'
