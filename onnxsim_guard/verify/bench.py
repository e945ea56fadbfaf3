"""Running variants of one model in onnxruntime. They share one scratch copy of its weights."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any, Self, TypeVar

import onnx
import onnxruntime as ort
from onnx import ModelProto

from onnxsim_guard.analysis.runtime import Session, session_options
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.storage.writing import save_scratch
from onnxsim_guard.workers.calls import run_native

T = TypeVar("T")
Arrays = dict[str, Any]


class Bench:
    """A context manager. Variants are made from `model`, which refers to the copy."""

    def __init__(self, model: ModelProto, weights: Weights, path: Path, custom_lib: str | None) -> None:
        self.path, self._custom_lib = save_scratch(model, weights, path), custom_lib

    @cached_property
    def model(self) -> ModelProto:
        return onnx.load(self.path, load_external_data=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for file in self.path.parent.glob(f"{self.path.name}*"):
            file.unlink()

    def run(self, variant: ModelProto, samples: Sequence[Arrays]) -> list[list[Any]]:
        return self.use(variant, partial(_run_each, samples))

    def use(self, variant: ModelProto, work: Callable[[Session], T]) -> T:
        """In another process, so `work` must be picklable. Raises WorkError or CrashError."""
        path = self.path.with_name(f"{self.path.name}.variant")
        with explained("write scratch data", "free some space, or set TMPDIR"):
            path.write_bytes(variant.SerializeToString())
        return run_native("onnxruntime", partial(_use, path, self._custom_lib, work))


def open_session(path: Path, custom_lib: str | None, *, optimized: bool = False, in_order: bool = False) -> Session:
    settings = session_options()
    settings.add_session_config_entry("session.disable_prepacking", "1")  # It copies every weight.
    if optimized:
        settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
    if in_order:  # Otherwise the nodes that measure may all run last, and keep every value until then.
        settings.execution_order = ort.ExecutionOrder.PRIORITY_BASED
    if custom_lib:
        try:
            settings.register_custom_ops_library(custom_lib)
        except Exception as error:
            raise GuardError(f"cannot load --custom-lib {custom_lib}; check the path") from error
    return Session(str(path), settings)


def _use(path: Path, custom_lib: str | None, work: Callable[[Session], T]) -> T:
    return work(open_session(path, custom_lib, in_order=True))


def _run_each(samples: Sequence[Arrays], session: Session) -> list[list[Any]]:
    return [session.run(feeds) for feeds in samples]
