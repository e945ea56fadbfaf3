"""Plant faults in models, offer each to the gate as if onnxsim had made it, and count those that get through.

    python -m scripts.mutate [MODEL...] [--small N] [--each N]

A fault counts if the model still runs, and its results change. Small models come from the fuzzer.
"""

import argparse
import sys
from collections import Counter
from random import Random

import numpy as np
import onnx
from onnx import AttributeProto

from models.faults import FAULTS
from onnxsim_guard.ir import scopes
from onnxsim_guard.options.keywords import make_options
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.storage.reading import read
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.upstream.differences import Differences
from scripts import fuzz, inspecting
from scripts.fuzz.isolation import DiedError, isolated
from scripts.fuzz.trials import Trial, fault_in, session_of

FAMILIES = [
    names.split()
    for names in (
        "Add Sub Mul Div Max Min",
        "Abs Erf Exp Floor Identity Neg Relu Sigmoid Sin Sqrt Tanh",
        "Equal Greater Less",
        "And Or Xor",
        "ReduceMax ReduceMean ReduceMin",
        "Softmax LogSoftmax",
        "ArgMax ArgMin",
        "AveragePool MaxPool",
    )
]
MOST_DRAWS = 8


def drop_a_node(rng, node, graph, weights):
    del node.input[1:], node.output[1:], node.attribute[:]
    node.op_type = "Identity"


def swap_an_op(rng, node, graph, weights):
    node.op_type = rng.choice(next((family for family in FAMILIES if node.op_type in family), [node.op_type]))


def change_an_attribute(rng, node, graph, weights):
    entry = rng.choice([*node.attribute] or [AttributeProto()])
    if entry.type == AttributeProto.FLOAT:
        entry.f *= rng.choice([0.5, 1.1, 1000])
    elif entry.type == AttributeProto.INT:
        entry.i = rng.choice([entry.i - 1, entry.i + 1, int(not entry.i)])
    elif entry.ints and rng.random() < 0.5:
        entry.ints[:] = rng.sample(entry.ints[:], len(entry.ints))
    elif entry.ints:
        entry.ints[rng.randrange(len(entry.ints))] += rng.choice([-1, 1])


def change_a_constant(rng, node, graph, weights):
    """One element, or all."""
    stored = {tensor.name: tensor for scope in scopes.graphs(graph) for tensor in scope.initializer}
    places = [place for place, name in enumerate(node.input) if name in stored and 0 not in stored[name].dims]
    if places:
        place = rng.choice(places)
        array = weights.array(stored[node.input[place]]).copy()
        flat, part = array.reshape(-1), rng.choice([slice(None), [rng.randrange(array.size)]])
        with np.errstate(all="ignore"):
            flat[part] = flat[part] * 1.1 + 0.1 if array.dtype.kind == "f" else flat[part] ^ np.ones(1, array.dtype)
        node.input[place] = "mutated"
        graph.initializer.append(weights.tensor(array, "mutated"))


KINDS = (drop_a_node, swap_an_op, change_an_attribute, change_a_constant)


class Subject:
    def __init__(self, model, trials, tolerance=0):
        source = read(model, Weights())
        options = make_options()
        self.context = prepare(source.model, source.weights, options, Budget.of(options, source.size, 0))
        self.nodes = [node.name for node in self.context.graph.nodes if not node.has_bodies and node.inputs]
        self.trials, self.tolerance = trials, tolerance

    def mutant(self, rng, kind):
        model = scopes.copy_of(self.context.model)
        name = rng.choice(self.nodes)
        kind(rng, next(n for n in scopes.nodes(model.graph) if n.name == name), model.graph, self.context.weights)
        return model, name

    def fault_of(self, model):
        loaded = scopes.copy_of(model)
        self.context.weights.load_into(loaded)
        return fault_in(loaded, self.trials, self.tolerance)

    def outcome(self, mutant):
        """None if the fault does not count, and otherwise whether the gate kept it out of the model."""
        fault = self.fault_of(mutant)
        if not fault or fault.startswith("does not"):
            return None
        Differences(self.context, mutant).offer_all()
        self.context.settle()
        return not self.context.revision or not self.fault_of(self.context.model)

    def try_one(self, mutant):
        """In a process of its own, so that this one's graph stays as it is."""
        try:
            return isolated(self.outcome, mutant)
        except DiedError:
            return None


def trials_of(model, every_feed):
    session = session_of(model)
    return [Trial("its inputs", feeds, session.run(None, feeds)) for feeds in every_feed]


def subjects(arguments):
    """Each with its group, its name, and how many faults it gets."""
    for graph in fuzz.graphs(arguments.small, seed=1):
        yield "small models", f"seed {graph.seed}", Subject(graph.model, graph.trials, graph.least_tolerance), 2
    for path in arguments.models:
        model = onnx.load(path)
        yield "real models", path, Subject(model, trials_of(model, [inspecting.inputs_for(path)])), arguments.each


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", nargs="*", metavar="MODEL")
    parser.add_argument("--small", type=int, default=500, metavar="N", help="how many small models (default: 500)")
    parser.add_argument("--each", type=int, default=40, metavar="N", help="faults for each MODEL (default: 40)")
    arguments, rng, planted, caught = parser.parse_args(), Random(0), Counter(), Counter()

    def count(group, label, outcome):
        planted[group] += outcome is not None
        caught[group] += bool(outcome)
        if outcome is False:
            print(f"got through: {label}", flush=True)
        return outcome is not None

    for name, fault in FAULTS.items():
        subject = Subject(fault.model(), trials_of(fault.model(), [fault.feeds()]))
        mutant = scopes.copy_of(subject.context.model)
        fault.plant(mutant.graph)
        count("known faults", name, subject.try_one(mutant))
    for group, label, subject, wanted in subjects(arguments):
        for _ in range(wanted * MOST_DRAWS if subject.nodes else 0):
            kind = rng.choice(KINDS)
            mutant, node = subject.mutant(rng, kind)
            if mutant != subject.context.model:
                wanted -= count(group, f"{label}, {kind.__name__} at {node}", subject.try_one(mutant))
            if not wanted:
                break
    for group in planted:
        print(f"{group}: {caught[group]} of {planted[group]} caught")
    print(f"all: {caught.total()} of {planted.total()} caught, {caught.total() / planted.total():.1%}")
    return caught.total() < 0.99 * planted.total()


if __name__ == "__main__":
    sys.exit(main())
