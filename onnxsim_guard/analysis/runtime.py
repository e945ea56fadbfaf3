"""Running models and single nodes in onnxruntime, for every element type."""

import ctypes
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, Protocol

import numpy as np
import onnxruntime as ort
from onnx import ModelProto, NodeProto, TensorProto, defs, parser

from onnxsim_guard.errors import WorkError, first_line
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.arrays import from_array, to_array
from onnxsim_guard.ir.extract import extract, extract_node
from onnxsim_guard.ir.types import Type, from_numpy
from onnxsim_guard.sizes import MIB
from onnxsim_guard.storage.encoding import encode, to_bytes
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.workers.calls import follows_a_crash, run_native

CPU = ("CPUExecutionProvider",)
_FATAL_ONLY = 4
_COMMON_OPSET = 17
_LARGEST_TRIED = 512 * MIB
_NEWEST_IR_NEEDED = 10  # For overloaded functions.
# Element types that onnxruntime cannot exchange with numpy.
_EXOTIC_NAMES = ("bfloat16", "float8", "float6", "float4", "int4", "int2")
# Status codes, scratch paths and C++ source locations, none of which help the user.
_PREAMBLE = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+ : |Load model from .*? failed:|\S+\.(?:cc|h):\d+ .*?\) ")


class RunError(Exception):
    """onnxruntime cannot run this."""


def session_options() -> ort.SessionOptions:
    """Quiet, with no rewriting of the graph, and giving memory back after each run."""
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = _FATAL_ONLY
    options.enable_cpu_mem_arena = False
    options.enable_mem_pattern = False
    return options


def _single_threaded() -> ort.SessionOptions:
    """With no thread pool, which a fork would not survive."""
    options = session_options()
    options.intra_op_num_threads = 1
    return options


class Session:
    def __init__(self, model: str | bytes, options: ort.SessionOptions, providers: Sequence[Any] = CPU) -> None:
        try:
            self._session = ort.InferenceSession(model, options, providers=list(providers), enable_fallback=0)
        except Exception as error:  # onnxruntime's errors have no common base.
            raise _run_error(error) from error
        outputs = self._session.get_outputs()
        self.output_names = [output.name for output in outputs]
        self._has_exotic_output = any(name in output.type for output in outputs for name in _EXOTIC_NAMES)

    def run(self, feeds: Mapping[str, Any], seconds: float | None = None) -> list[Any]:
        """With `seconds`, a run that takes longer is stopped, since a loop may never end on made-up inputs."""
        if seconds is None:
            return self._run(feeds, None)
        settings = ort.RunOptions()
        settings.log_severity_level = _FATAL_ONLY
        timer = threading.Timer(seconds, setattr, (settings, "terminate", True))
        timer.start()
        try:
            return self._run(feeds, settings)
        finally:
            timer.cancel()
            timer.join()

    def _run(self, feeds: Mapping[str, Any], settings: ort.RunOptions | None) -> list[Any]:
        try:
            if self._has_exotic_output:
                values = {name: _to_ort(feed) for name, feed in feeds.items()}
                return [_from_ort(value) for value in self._session.run_with_ort_values(None, values, settings)]
            values = {name: _to_ort(feed) if _is_exotic(feed) else feed for name, feed in feeds.items()}
            return list(self._session.run(None, values, settings))
        except Exception as error:
            raise _run_error(error) from error


class _SessionApart:
    """Each use takes a process of its own, so that a kernel that crashes is only one that cannot run."""

    def __init__(self, model: bytes, providers: Sequence[Any]) -> None:
        self._model, self._providers = model, providers
        self.run(None)

    def run(self, feeds: Mapping[str, Any] | None, seconds: float | None = None) -> list[Any]:
        try:
            work = partial(_load_and_run, self._model, self._providers, feeds, seconds)
            return run_native("onnxruntime", work, may_fork=self._providers == CPU)
        except WorkError as error:
            raise RunError(str(error)) from error


def _load_and_run(
    model: bytes, providers: Sequence[Any], feeds: Mapping[str, Any] | None, seconds: float | None
) -> list[Any]:
    session = Session(model, _single_threaded(), providers)
    return [] if feeds is None else session.run(feeds, seconds)


class Runnable(Protocol):
    def run(self, feeds: Mapping[str, Any], seconds: float | None = None) -> list[Any]: ...


class Kernels:
    """Runs nodes one at a time. Nodes that differ only in their inputs' shapes share a session."""

    def __init__(
        self,
        model: ModelProto,
        weights: Weights,
        providers: Sequence[Any] | None = None,
        profile: str | None = None,
        sessions_kept: int = 256,
    ) -> None:
        self._model, self._weights, self._providers = model, weights, providers or CPU
        self._sessions: dict[tuple[object, ...], Runnable | str] = {}
        self._sessions_kept, self._options = sessions_kept, _single_threaded()
        if profile is not None:
            self._options.enable_profiling = True
            self._options.profile_file_prefix = profile or "onnxsim_ort_profile"

    def run(self, node: NodeProto, arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The node's named outputs, given every value that it reads."""
        names = _feed_names(node)
        session = self._session(node, {name: from_numpy(array.dtype) for name, array in arrays.items()}, names)
        return _tensors(session.run({feed: arrays[name] for name, feed in names.items()}))

    def run_together(self, nodes: Sequence[NodeProto], arrays: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """The last node's named outputs, from one run of all the nodes."""
        if len(nodes) == 1:
            return self.run(nodes[0], arrays)
        types = {name: Type.of_array(array) for name, array in arrays.items()}
        model = extract(self._model, nodes, types, filter(None, nodes[-1].output), types)
        return _tensors(self._open(model).run(arrays))

    def supports(self, node: NodeProto, dtypes: Mapping[str, int]) -> bool:
        """Whether the model's opset and onnxruntime both take the node with inputs of these types."""
        try:
            self._session(node, dtypes, _feed_names(node))
        except RunError:
            return False
        return True

    def loads(self, model: ModelProto) -> bool:
        with suppress(RunError):
            return bool(self._open(model))
        return False

    def _session(self, node: NodeProto, dtypes: Mapping[str, int], names: Mapping[str, str]) -> Runnable:
        feeds = tuple(names.get(name) for name in node.input[:])
        key = (scopes.signature(node), feeds, tuple(dtypes[name] for name in names))
        return self.session(key, lambda: self._wrap(node, dtypes, names))

    def session(self, key: tuple[object, ...], model: Callable[[], ModelProto]) -> Runnable:
        """`model` is called only if no session with this key is kept."""
        if (session := self._sessions.pop(key, None)) is None:
            if len(self._sessions) >= self._sessions_kept:
                del self._sessions[next(iter(self._sessions))]
            try:
                session = self._open(model())
            except RunError as error:
                session = str(error)
        self._sessions[key] = session  # Last, so that the one that was used longest ago goes first.
        if isinstance(session, str):
            raise RunError(session)
        return session

    def _wrap(self, node: NodeProto, dtypes: Mapping[str, int], names: Mapping[str, str]) -> ModelProto:
        model = extract_node(self._model, node, {feed: Type(dtypes[name]) for name, feed in names.items()})
        scopes.rename_in(model.graph.node[0].input, names)
        return model

    def _open(self, model: ModelProto) -> Runnable:
        _backdate(model)
        self._weights.load_into(model)
        if follows_a_crash():
            return _SessionApart(model.SerializeToString(), self._providers)
        return Session(model.SerializeToString(), self._options, self._providers)


def _run_error(error: Exception) -> RunError:
    return RunError(first_line(_PREAMBLE.sub("", str(error))))


def _backdate(model: ModelProto) -> None:
    """onnx is often a release ahead of onnxruntime, which still knows every op that has not changed since."""
    model.ir_version = min(model.ir_version, _NEWEST_IR_NEEDED)
    for entry in model.opset_import:
        if not scopes.domain_of(entry) and not _loads_opset(entry.version):
            with suppress(defs.SchemaError):
                standard = (node for node in scopes.nodes(model.graph) if not node.domain)
                oldest = max((defs.get_schema(n.op_type, entry.version).since_version for n in standard), default=0)
                older = range(min(entry.version, defs.onnx_opset_version()), max(oldest, 7) - 1, -1)
                entry.version = next(filter(_loads_opset, older), entry.version)


def warm_up() -> None:
    """onnxruntime's first session builds its tables. Done before a fork, each worker inherits them."""
    _loads_opset(_COMMON_OPSET)


def newest_opset() -> int:
    """The one that onnxruntime assumes where a model imports none."""
    return next(filter(_loads_opset, range(defs.onnx_opset_version(), 0, -1)))


def fails_to_load(model: ModelProto, weights: Weights) -> bool:
    """A large model is not tried, and gets the benefit of the doubt."""
    encoded = encode(model, weights)
    try:
        if encoded.size <= _LARGEST_TRIED:
            _SessionApart(to_bytes(encoded.model), CPU)
    except RunError:
        return True
    return False


@cache
def _loads_opset(version: int) -> bool:
    text = f'<ir_version: 4, opset_import: ["": {version}]> g (float x) => (float y) {{ y = Identity(x) }}'
    try:
        Session(parser.parse_model(text).SerializeToString(), _single_threaded())
    except RunError:
        return False
    return True


def _tensors(results: list[Any]) -> list[np.ndarray]:
    if not all(isinstance(result, np.ndarray) for result in results):
        raise RunError("its result is not a tensor")
    return results


def _feed_names(node: NodeProto) -> dict[str, str]:
    """Positional names let nodes share a session; values that a body reads must keep their own."""
    has_bodies = bool(scopes.bodies(node))
    names = dict.fromkeys(filter(None, scopes.reads(node)))
    return {name: name if has_bodies else f"feed:{position}" for position, name in enumerate(names)}


def _is_exotic(feed: Any) -> bool:
    return isinstance(feed, np.ndarray) and feed.dtype.isbuiltin == 2


def _to_ort(array: np.ndarray) -> ort.OrtValue:
    if not _is_exotic(array):
        return ort.OrtValue.ortvalue_from_numpy(np.asarray(array, order="C"))
    value = ort.OrtValue.ortvalue_from_shape_and_type(list(array.shape), from_numpy(array.dtype))
    data = from_array(array).raw_data
    ctypes.memmove(value.data_ptr(), data, len(data))
    return value


def _from_ort(value: ort.OrtValue) -> np.ndarray:
    if value.element_type() == TensorProto.STRING:
        return np.asarray(value.numpy())
    data = ctypes.string_at(value.data_ptr(), Type(value.element_type(), tuple(value.shape())).nbytes or 0)
    return to_array(TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=data))
