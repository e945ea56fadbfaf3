"""Put ONNX's own node tests through the guard, with their inputs frozen into constants.

    python -m scripts.node_tests [PART_OF_A_NAME]

A case counts if onnxruntime gives its expected outputs before the guard; it must then give them after,
with no step left out on the way.
"""

import sys
import warnings
from collections import Counter
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
from onnx.backend.test.loader import load_model_tests

from onnxsim_guard import simplify_safe
from onnxsim_guard.analysis.runtime import Session, session_options
from onnxsim_guard.errors import WorkError
from onnxsim_guard.ir.arrays import from_array, to_array
from onnxsim_guard.workers.calls import run_native

SETTINGS = {"default": {}, "tight": {"tensor_size_threshold": "1B", "max_growth": 0}}


@cache
def cases():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = (case if case.model else from_files(case) for case in load_model_tests(kind="node"))
        return {case.name: case for case in found if case}


def from_files(case):
    """Older versions of onnx ship the cases as files. None if one holds anything but a tensor."""
    model, folder = onnx.load(Path(case.model_dir, "model.onnx")), Path(case.model_dir, "test_data_set_0")
    if not all(value.type.HasField("tensor_type") for value in (*model.graph.input, *model.graph.output)):
        return None
    data = [
        [onnx.load_tensor(folder / f"{kind}_{position}.pb") for position in range(len(values))]
        for kind, values in (("input", model.graph.input), ("output", model.graph.output))
    ]
    return replace(case, model=model, data_sets=[data])


def as_value(data):
    if isinstance(data, onnx.TensorProto):
        return to_array(data)
    return np.asarray(data) if isinstance(data, np.generic) else data


def frozen(case):
    """The model with its tensor inputs as initializers, and the inputs that it still needs."""
    model, feeds = onnx.ModelProto.FromString(case.model.SerializeToString()), {}
    model.ir_version = max(model.ir_version, 4)
    del model.graph.input[:]
    for declared, data in zip(case.model.graph.input, map(as_value, case.data_sets[0][0]), strict=False):
        if isinstance(data, np.ndarray) and declared.type.HasField("tensor_type"):
            model.graph.initializer.append(from_array(data, declared.name))
        else:
            model.graph.input.append(declared)
            feeds[declared.name] = data
    return model, feeds


def compare(case, model, feeds):
    results = Session(model.SerializeToString(), session_options()).run(feeds)
    for result, expected in zip(results, case.data_sets[0][1], strict=True):
        assert_close(result, as_value(expected), case)


def gives_expected(case, model, feeds):
    try:
        run_native("onnxruntime", partial(compare, case, model, feeds))
    except WorkError:
        return False
    return True


def assert_close(result, expected, case):
    if isinstance(expected, list):
        for pair in zip(result, expected, strict=True):
            assert_close(*pair, case)
    elif expected is None or expected.dtype.kind in "OU":
        np.testing.assert_equal(result, expected)
    else:
        assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
        np.testing.assert_allclose(result.astype(complex), expected.astype(complex), case.rtol, case.atol)


def failures(case):
    """The settings under which the guard breaks the case. None if onnxruntime fails it anyway."""
    model, feeds = frozen(case)
    if not gives_expected(case, model, feeds):
        return None
    broken = []
    for name, options in SETTINGS.items():
        result = simplify_safe(model, **options)
        if not gives_expected(case, result.model, feeds):
            broken.append(name)
        if result.report.skipped_steps:
            broken.append(f"{name} left out {', '.join(result.report.skipped_steps)}")
        for warning in result.report.warnings:
            print(f"{case.name}, {name}: {warning}")
    return broken


def main(part=""):
    tally = Counter()
    for name in filter(lambda name: part in name, cases()):
        try:
            broken = failures(cases()[name])
        except Exception as error:
            broken = [repr(error)]
        tally["not run by onnxruntime" if broken is None else "failed" if broken else "passed"] += 1
        if broken:
            print(f"FAILED {name}: {broken}", flush=True)
    print(", ".join(f"{tally[key]} {key}" for key in ("passed", "failed", "not run by onnxruntime")))
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
