"""--enable-onnxruntime-optimization."""

from functools import partial
from pathlib import Path

import onnxruntime as ort
from onnx import ModelProto

from onnxsim_guard.analysis.runtime import CPU, session_options
from onnxsim_guard.errors import GuardError, WorkError
from onnxsim_guard.storage.reading import Source, read
from onnxsim_guard.storage.writing import save_scratch
from onnxsim_guard.workers.calls import run_native


def optimize_in_onnxruntime(source: Source, scratch: Path) -> ModelProto:
    """onnxruntime's basic rewrites, less its own constant folding, which has no budget either."""
    path, optimized = (
        save_scratch(source.model, source.weights, scratch / "unoptimized.onnx"),
        scratch / "optimized.onnx",
    )

    try:
        run_native("onnxruntime", partial(_optimize, path, optimized))
    except WorkError as error:
        raise GuardError(
            f"onnxruntime cannot optimize the model ({error}); drop --enable-onnxruntime-optimization"
        ) from error
    return read(optimized, source.weights).model


def _optimize(path: Path, optimized: Path) -> None:
    settings = session_options()
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    settings.optimized_model_filepath = str(optimized)
    settings.add_session_config_entry("session.optimized_model_external_initializers_file_name", "optimized.data")
    ort.InferenceSession(str(path), settings, providers=list(CPU), disabled_optimizers=["ConstantFolding"])
