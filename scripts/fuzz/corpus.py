"""The graphs: a seed names one, and the pass at which it aims."""

from itertools import count as count_from
from itertools import islice
from typing import NamedTuple

from onnx import ModelProto, helper, numpy_helper

from models.cases import parse
from scripts.fuzz.isolation import DiedError, isolated
from scripts.fuzz.sketch import Sketch
from scripts.fuzz.surroundings import graph_text
from scripts.fuzz.table import BEFORE_STEPS, GENERATORS, TURNS
from scripts.fuzz.trials import EXACT_FILLS, EXTREME_FILLS, ORDINARY_FILLS, TIMESTAMPS, TOLERANCES, record

SEEDS_PER_RUN = 1_000_000
MOST_DRAWS = 200


class Graph(NamedTuple):
    seed: int
    pass_name: str
    text: str
    model: ModelProto
    trials: list
    # That of float16, if any value passes through it.
    least_tolerance: float
    # Earlier draws for this seed on which onnxruntime crashed or hung.
    runtime_crashes: int


def graphs(count, seed=0, only=None, extreme=False):
    """`count` graphs that onnxruntime runs, aimed at each pass in turn, or at those of `only`."""
    seeds = count_from(seed * SEEDS_PER_RUN)
    if only is not None:
        seeds = (each for each in seeds if _pass_of(each) in only)
    return (graph_of(each, extreme) for each in islice(seeds, count))


def graph_of(seed, extreme=False):
    """The seed's first draw that runs. With `extreme`, it is tried on huge and non-finite values too."""
    name, crashes = _pass_of(seed), 0
    fills = ORDINARY_FILLS + EXTREME_FILLS if extreme else ORDINARY_FILLS
    fills = EXACT_FILLS + TIMESTAMPS * name.startswith("ramps") if name in BEFORE_STEPS else fills
    for draw in range(MOST_DRAWS):
        sketch = Sketch(f"{seed}/{draw}")
        text = graph_text(sketch, GENERATORS[name])
        model = parse(text, sketch.opset, ir=8 if sketch.opset <= 18 else 10)
        if sketch.chance(0.6):  # Passes read raw bytes and typed fields by different code.
            for tensor in model.graph.initializer:
                tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
        try:
            trials = isolated(record, model, sketch.inputs, seed, fills)
        except DiedError:
            crashes += 1
            continue
        except RuntimeError:
            continue
        if trials:
            trials = [trial for trial in trials if _ranks(trial) == _ranks(trials[0])]
            _declare_outputs(model, trials[0].expected)
            is_coarse = "float16" in text or "to = 10" in text
            text = f'<ir_version: {model.ir_version}, opset_import: ["": {sketch.opset}]>\n{text}'
            return Graph(seed, name, text, model, trials, TOLERANCES["float16"] if is_coarse else 0, crashes)
    raise RuntimeError(f"onnxruntime ran none of {MOST_DRAWS} graphs for {name}; mend its generator")


def _pass_of(seed):
    return TURNS[seed % len(TURNS)]


def _ranks(trial):
    return [array.ndim for array in trial.expected]


def _declare_outputs(model, arrays):
    """The checker wants a dtype and a rank."""
    for output, array in zip(model.graph.output, arrays, strict=True):
        dtype = helper.np_dtype_to_tensor_dtype(array.dtype)
        output.type.CopyFrom(helper.make_tensor_type_proto(dtype, [None] * array.ndim))
