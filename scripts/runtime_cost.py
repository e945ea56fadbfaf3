"""What held and rebuilt constants cost in onnxruntime, as Markdown tables.

    python -m scripts.runtime_cost [MODEL...]

The stereo case is always included. A second table times Gather beside GatherElements.
"""

import sys
import tempfile
import timeit
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import onnxsim

from models.cases import parse, random, stereo
from onnxsim_guard import simplify_safe
from onnxsim_guard.sizes import GIB, MIB
from scripts.processes import measure


def variants(model):
    # On stereo, onnxsim loses track of a shape and folds the index only on a second run.
    bloated, _ = onnxsim.simplify(onnxsim.simplify(model)[0])
    shrunk = simplify_safe(bloated, shrink=True).model
    return {"input": model, "onnxsim": bloated, "guarded": simplify_safe(model).model, "shrunk": shrunk}


def print_costs(name, model, path):
    for label, variant in variants(model).items():
        onnx.save(variant, path)
        run = measure([sys.executable, "-m", "scripts.inspecting", "cost", path], 10 * GIB, 300)
        (load, latency), peak = map(float, run.printed.split()), run.peak
        figures = f"{path.stat().st_size / 1e6:.2f} | {load:.2f} | {peak / MIB:.0f} | {latency * 1000:.0f}"
        print(f"| {name if label == 'input' else ''} | {label} | {figures} |", flush=True)


def latency(model, data):
    session = ort.InferenceSession(model.SerializeToString())
    return min(timeit.repeat(partial(session.run, None, {"x": data}), number=1, repeat=40))


def print_gathers():
    print("\n| Elements in a run | GatherElements, ms | Gather, ms |\n|--:|--:|--:|")
    for run in (1, 4, 32, 256):
        shape = (4096 // run, 256, run) if run > 1 else (4096, 256)
        index, data = np.random.default_rng(0).integers(0, 256, 256, np.int32), random(*shape)
        declared = "g (float{0} x) => (float{0} y)".format(list(shape))
        forms = {"GatherElements": np.broadcast_to(index[:, None] if run > 1 else index, shape), "Gather": index}
        models = (parse(f"{declared} {{ y = {op} <axis = 1> (x, index) }}", index=form) for op, form in forms.items())
        print(f"| {run} | {' | '.join(f'{latency(model, data) * 1000:.2f}' for model in models)} |")


def main(*paths):
    print("| Model | Version | File MB | Load s | Peak MiB | Latency ms |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for path in map(Path, paths):
            print_costs(path.stem, onnx.load(path), Path(folder, "model.onnx"))
        print_costs("stereo", stereo(360, 640, 160), Path(folder, "model.onnx"))
    print_gathers()


if __name__ == "__main__":
    main(*sys.argv[1:])
