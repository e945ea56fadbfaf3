"""Runs a model in onnxruntime on seeded inputs, and compares another model's outputs with those."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnxruntime

from scripts.fuzz.sketch import FREE_DIMENSIONS, numpy_dtype

SIZES = ((2, 3), (3, 2), (4, 4), (1, 1), (1, 3), (3, 1), (0, 2), (2, 0), (0, 0), (33, 70), (130, 2))
# As a share of an output's largest value, or of 1.
TOLERANCES = {"float16": 2e-2, "float32": 1e-4, "float64": 1e-6}
ORDINARY_FILLS = ("normal", "whole")
EXTREME_FILLS = ("tiny", "large", "huge", "special")
EXACT_FILLS = ("whole", "mask", "bytes", "flat", "flat", "flat")
# Only for what adds no two inputs, since float32 cannot hold their sum.
TIMESTAMPS = ("timestamps",)


class Trial(NamedTuple):
    label: str
    feeds: dict
    expected: list
    # Whether what was not finite must stay so.
    is_strict: bool


def session_of(model):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def record(model, inputs, seed, fills):
    """A trial for each size and fill at which the model runs."""
    session, rng, trials = session_of(model), np.random.default_rng(seed), []
    is_free = any(size in FREE_DIMENSIONS for value in inputs.values() for size in value.shape)
    for pair in SIZES if is_free else SIZES[:2]:
        sizes = dict(zip(FREE_DIMENSIONS, pair, strict=True)) if is_free else {}
        for fill in fills:
            feeds = {name: _feed(rng, value, sizes, fill) for name, value in inputs.items()}
            label = " ".join([fill, "values", *(f"{name}={size}" for name, size in sizes.items())])
            is_strict = fill in EXTREME_FILLS or "flat" in fills
            with suppress(Exception):  # onnxruntime's errors share no base class.
                trials.append(Trial(label, feeds, session.run(None, feeds), is_strict))
    return trials


def _feed(rng, value, sizes, fill):
    shape, dtype = [sizes.get(size, size) for size in value.shape], numpy_dtype(value.dtype)
    if value.bounds or dtype.kind == "b":
        values = rng.integers(*value.bounds or (0, 1), shape, endpoint=True)
    elif fill in ("mask", "bytes"):
        values = rng.integers(0, 1 if fill == "mask" else 255, shape, endpoint=True)
    elif fill == "flat":  # Each sample has its own level.
        values = np.broadcast_to(rng.choice([0, 1, 2, 10, 128, rng.integers(256)], shape[:1]), shape[::-1]).T
    elif fill == "timestamps" and dtype.kind == "f":
        values = 1.7e9 + 128 * rng.integers(-2, 3, shape)
    elif dtype.kind != "f":
        limits = np.iinfo(dtype)
        values = rng.integers(*(limits.min, limits.max) if fill == "huge" else (-9, 9), shape)
    elif fill == "whole":  # These give ties and zeros.
        values = rng.integers(-2, 2, shape, endpoint=True)
    elif fill == "special":
        values = rng.choice([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.0], shape)
    else:
        scales = {"normal": 1, "tiny": 1e-4, "large": 100, "huge": float(np.finfo(dtype).max) ** 0.6}
        values = rng.standard_normal(shape) * scales[fill]
    return np.asarray(values).astype(dtype)


def fault_in(model, trials, least_tolerance):
    """The first way in which the model departs from the trials, or ""."""
    try:
        session = session_of(model)
    except Exception as error:
        return f"does not load: {error}"
    for label, feeds, expected, trial_is_strict in trials:
        try:
            actual = session.run(None, feeds)
        except Exception as error:
            return f"does not run on {label}: {error}"
        if len(actual) != len(expected):
            return f"{len(actual)} outputs for {len(expected)}"
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            if difference := _difference(*pair, least_tolerance, is_strict=trial_is_strict):
                return f"{difference} in output {index} on {label}"
    return ""


def _difference(expected, actual, least_tolerance, is_strict):
    if actual.dtype != expected.dtype:
        return f"dtype {actual.dtype} for {expected.dtype}"
    if actual.shape != expected.shape:
        return f"shape {list(actual.shape)} for {list(expected.shape)}"
    if expected.dtype.kind == "f":
        is_finite = np.isfinite(expected)
        scale = float(np.abs(expected[is_finite]).max(initial=1))
        tolerance = max(TOLERANCES[expected.dtype.name], least_tolerance) * scale
        agrees = np.isclose(actual.astype(float), expected.astype(float), rtol=0, atol=tolerance, equal_nan=True)
        if not is_strict:  # A rewrite may give a number where the original overflowed or divided 0 by 0.
            agrees = agrees | ~is_finite
    else:
        agrees = actual == expected
    return "" if agrees.all() else f"value {actual[~agrees][0]} for {expected[~agrees][0]}"
