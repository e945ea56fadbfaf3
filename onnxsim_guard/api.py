"""The Python entry points."""

import inspect
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import onnx
from onnx import ModelProto

from onnxsim_guard.analysis.runtime import warm_up
from onnxsim_guard.driver.comparison import compare_models
from onnxsim_guard.driver.job import Job
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.options import COMPARED_INPUTS, DEFAULT_ATOL, DEFAULT_RTOL, Fold, Options, Shapes
from onnxsim_guard.options.keywords import make_options
from onnxsim_guard.options.spelling import with_keywords
from onnxsim_guard.report import Comparison, Report
from onnxsim_guard.sizes import PROTOBUF_LIMIT
from onnxsim_guard.storage import formats
from onnxsim_guard.storage.links import is_stream
from onnxsim_guard.storage.parcel import Parcel, parts
from onnxsim_guard.storage.reading import ModelLike, check_kind
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.storage.writing import Destination
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.workers.calls import Callback, run_job

Size = str | int
Samples = Mapping[str, Any] | Sequence[Mapping[str, Any]]

simplifier.real_simplify()  # Before the host can put `simplify_safe` in its place.


class Result(tuple[ModelProto, bool]):
    """`(model, ok)`, as onnxsim returns it, with the run's report attached."""

    report: Report

    def __new__(cls, model: ModelProto, ok: bool, report: Report) -> Self:
        result = super().__new__(cls, (model, ok))
        result.report = report
        return result

    def __getnewargs__(self) -> tuple[ModelProto, bool, Report]:
        return self[0], self[1], self.report

    @property
    def model(self) -> ModelProto:
        return self[0]

    @property
    def ok(self) -> bool:
        return self[1]


def simplify_safe(
    model: ModelLike,
    check_n: int = 0,
    perform_optimization: bool = True,
    skip_fuse_bn: bool = False,
    overwrite_input_shapes: Shapes | None = None,
    test_input_shapes: Shapes | None = None,
    skipped_optimizers: Iterable[str] | None = None,
    skip_constant_folding: bool = False,
    skip_shape_inference: bool = False,
    input_data: Samples | None = None,
    dynamic_input_shape: bool = False,
    custom_lib: str | None = None,
    include_subgraph: bool = False,
    unused_output: Iterable[str] | None = None,
    tensor_size_threshold: Size | None = None,
    mutable_initializer: bool = False,
    *,
    initializers_as_constants: bool = True,
    inline_functions: bool = False,
    import_custom_schemas: bool = True,
    input_shapes: Shapes | None = None,
    target_opset_version: int | str | None = None,
    extra_optimizers: Sequence[str] | None = None,
    custom_rewriter: Callable[[ModelProto], ModelProto | bool | None] | None = None,
    function_rewrite_rules: Sequence[Any] | None = None,
    check_rtol: float = DEFAULT_RTOL,
    check_atol: float = DEFAULT_ATOL,
    input_fill: str = "random",
    providers: Sequence[Any] | None = None,
    gemm_fusion_backend: str = "ort_cpu",
    profile: str | None = None,
    ort_profile: str | None = None,
    merge_ort_profile: bool = False,
    output_path: str | os.PathLike[str] | None = None,
    external_data_threshold: Size = "100MB",
    range_opt: bool = False,
    certify: bool | None = None,
    check_hazards: bool = False,
    check_gradients: bool = False,
    gradient_precision: str = "fp32",
    max_size: Size | None = None,
    max_growth: Size | None = None,
    never_fold: str | Iterable[str] | None = None,
    always_fold: str | Iterable[str] | None = None,
    allow_bloat: bool = False,
    should_fold: Callable[[Fold], bool | None] | None = None,
    narrow: bool = True,
    downcast_float64: bool = False,
    shrink: bool = False,
    check_rewrites: bool = True,
    target: str | Iterable[str] | None = None,
    dims: Mapping[str, int] | None = None,
    constant_inputs: Mapping[str, Any] | None = None,
    check_dims: Mapping[str, int] | None = None,
    strict_check: bool = False,
    keep_debug_info: bool = False,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
    fp16_quantize: bool = False,
    keep_float32: str | Iterable[str] | None = None,
    without: str | Iterable[str] | None = None,
    max_rank: int | None = None,
    batch: int | str | None = None,
    batch_inputs: str | Iterable[str] | Mapping[str, int] | None = None,
    batch_outputs: Mapping[str, int] | None = None,
) -> Result:
    """Simplify a model without bloating it. The caller's model is not changed.

    The arguments up to `gradient_precision` are those of `onnxsim.simplify`; docs/api.md describes
    the rest. `ok` is False only if `check_n` found different outputs, or under `strict_check` could
    not compare them, or if a float16 result is off by over 2%. With `output_path`, the model is
    saved there too; if the input had a side file, the one returned leaves its own unloaded. Raises GuardError.
    """
    arguments, output, result = dict(locals()), None if output_path is None else Path(output_path), ModelProto()
    with _errors_for_python("simplify the model"):
        options = _options(arguments)
        # A descriptor's number may mean nothing in the worker, so a stream is written from here.
        stream = output if output and is_stream(output) else None
        deliver = Callback(result.MergeFromString)
        report = _apart(_simplify, model, options, None if stream else output, deliver)
        if stream:
            Destination.for_stream(stream).save(result, Weights())
            report = replace(report, output=str(stream))
    return Result(result, not report.fails_check, report)


def plan(model: ModelLike, **options: Any) -> Report:
    """What `simplify_safe` would fold and hold, and why. It takes the same keywords, and folds nothing."""
    arguments = inspect.signature(simplify_safe).bind(model, **options)
    arguments.apply_defaults()
    with _errors_for_python("read the model"):
        return _apart(_plan, model, _options(arguments.arguments))


def compare(
    first: ModelLike,
    second: ModelLike,
    check_n: int = COMPARED_INPUTS,
    *,
    input_data: Samples | None = None,
    input_fill: str = "random",
    test_input_shapes: Shapes | None = None,
    check_dims: Mapping[str, int] | None = None,
    check_rtol: float = DEFAULT_RTOL,
    check_atol: float = DEFAULT_ATOL,
    custom_lib: str | None = None,
    dims: Mapping[str, int] | None = None,
    overwrite_input_shapes: Shapes | None = None,
    constant_inputs: Mapping[str, Any] | None = None,
    inputs: str | Iterable[str] | None = None,
    outputs: str | Iterable[str] | None = None,
) -> Comparison:
    """Whether two models give the same outputs, and if not, where they part. Raises GuardError if it cannot tell."""
    given = {name: value for name, value in locals().items() if name not in ("first", "second")}
    with _errors_for_python("compare the models"):
        for model in (first, second):
            check_kind(model)
        warm_up()
        return run_job(partial(_compare, Parcel(first), Parcel(second), make_options(**given)))


@contextmanager
def _errors_for_python(action: str) -> Iterator[None]:
    try:
        with explained(action, "check its files"):
            yield
    except GuardError as error:
        error.args = (with_keywords(str(error)),)
        raise


def _apart(work: Callable[..., Report], model: ModelLike, options: Options, *rest: object) -> Report:
    check_kind(model)
    simplifier.import_schemas(options)
    warm_up()
    rewriter, should_fold = options.custom_rewriter, options.should_fold
    options = replace(
        options,
        custom_rewriter=rewriter and Callback(lambda model: model if (result := rewriter(model)) is None else result),
        should_fold=should_fold and Callback(lambda fold: None if (said := should_fold(fold)) is None else bool(said)),
    )
    return run_job(partial(work, Parcel(model), options, *rest), may_fork=not options.providers)


def _simplify(parcel: Parcel, options: Options, output: Path | None, deliver: Callable[[bytes], object]) -> Report:
    with Job(parcel.model, options, output) as job:
        context, report = job.run()
        is_loadable = not output or (not job.source.side_files and report.after.bytes <= PROTOBUF_LIMIT)
        if is_loadable:  # Before it is saved, which may replace the file that its weights are in.
            for part in parts(context.model, context.weights):
                deliver(part)
        report = job.save(context, report)
    if output and not is_loadable:
        saved = onnx.load(output, formats.text_format(output) or "protobuf", load_external_data=False)
        for part in parts(saved, Weights()):
            deliver(part)
    return report


def _compare(first: Parcel, second: Parcel, options: Options) -> Comparison:
    return compare_models(first.model, second.model, options)


def _plan(parcel: Parcel, options: Options) -> Report:
    with Job(parcel.model, options) as job:
        return job.plan()


def _options(arguments: Mapping[str, Any]) -> Options:
    given = {
        name: value for name, value in arguments.items() if name not in ("model", "output_path", "dynamic_input_shape")
    }
    if (shapes := given.pop("input_shapes")) is not None:
        given |= {"overwrite_input_shapes": shapes, "test_input_shapes": shapes}
    return make_options(**given)
