"""What the benchmarks ask of a model file. Each question runs as a process of its own, under the caps.

python -m scripts.inspecting same INPUT RESULT...   prints whether the outputs match, a line for each
python -m scripts.inspecting cost MODEL...          prints onnxruntime's load time and latency, a line for each
"""

import math
import re
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort

from onnxsim_guard.analysis.runtime import RunError, Session, session_options
from onnxsim_guard.gate.difference import Tolerance, difference
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type, to_numpy
from onnxsim_guard.ops import RANDOM

# Wide enough for the rounding that fusions bring to a deep network.
TOLERANCE = Tolerance(1e-3, 1e-3)
FREE_SIZE = 64
SECONDS_OF_TURNS = 5
FUNCTIONS = {"min", "max", "Min", "Max", "floor", "ceil", "ceiling", "Mod"}


def structure(path):
    return onnx.load(path, load_external_data=False)


def size_on_disk(path):
    external = (entry for tensor in scopes.tensors(structure(path)) for entry in tensor.external_data)
    side_files = {Path(path).with_name(entry.value) for entry in external if entry.key == "location"}
    return sum(file.stat().st_size for file in (Path(path), *side_files))


def words_of(type_):
    return {word for dim in type_.shape or () if isinstance(dim, str) for word in re.findall(r"[^\W\d]\w*", dim)}


def nodes_and_blanks(path):
    """The nodes other than Constant, and their outputs with a size that is no expression in the inputs' sizes."""
    graphs = scopes.graphs(structure(path).graph)
    nodes = [node for graph in graphs for node in graph.node if node.op_type != "Constant"]
    allowed = FUNCTIONS.union(*(words_of(Type.from_proto(value.type)) for value in graphs[0].input))
    types = {v.name: Type.from_proto(v.type) for graph in graphs for v in (*graph.value_info, *graph.output)}
    known = {n for n, t in types.items() if t.shape is not None and None not in t.shape and words_of(t) <= allowed}
    return len(nodes), sum(name not in known for node in nodes for name in node.output if name)


def inputs_for(path):
    """A batch of one, with an empty cache."""
    graph, generator, feeds = structure(path).graph, np.random.default_rng(0), {}
    stored = {tensor.name for tensor in graph.initializer}
    for value in (value for value in graph.input if value.name not in stored):
        type_ = Type.from_proto(value.type)
        shape = [
            dim if isinstance(dim, int) else 1 if axis == 0 else 0 if "past" in str(dim) else FREE_SIZE
            for axis, dim in enumerate(type_.shape)
        ]
        dtype = to_numpy(type_.dtype)
        data = generator.integers(1, 16, shape) if value.name == "input_ids" else np.full(shape, dtype.kind != "b")
        feeds[value.name] = np.asarray(generator.random(shape) + 0.5 if dtype.kind == "f" else data, dtype)
    return feeds


def same(original, *results):
    if any(node.op_type in RANDOM for node in structure(original).graph.node):
        yield from ["random"] * len(results)
        return
    feeds = inputs_for(original)
    try:
        expected = Session(original, session_options()).run(feeds)
    except RunError:
        return
    for result in results:
        try:
            yield "no" if difference(expected, Session(result, session_options()).run(feeds), TOLERANCE) else "yes"
        except RunError:
            yield "does not run"


def cost(*paths):
    """With onnxruntime's default optimizer, which folds held nodes as it loads, on one thread.

    The models take turns, and each keeps its best time, since noise only ever adds.
    """
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    sessions = {}

    def load(path):
        sessions.pop(path, None)
        sessions[path] = ort.InferenceSession(path, options)

    feeds = {path: inputs_for(path) for path in paths}
    loads = best_times(load, paths, 3)
    latencies = best_times(lambda path: sessions[path].run(None, feeds[path]), paths, 30)
    return [f"{loads[path]} {latencies[path]}" for path in paths]


def best_times(work, paths, most_turns):
    best, deadline = dict.fromkeys(paths, math.inf), time.perf_counter() + SECONDS_OF_TURNS
    for turn in range(most_turns):
        for path in paths:
            best[path] = min(best[path], timeit.timeit(partial(work, path), number=1))
        if turn and time.perf_counter() > deadline:
            break
    return best


if __name__ == "__main__":
    for line in {"same": same, "cost": cost}[sys.argv[1]](*sys.argv[2:]):
        print(line, flush=True)
