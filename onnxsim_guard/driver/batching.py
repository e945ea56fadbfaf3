"""--batch: rename a batch that is free and passes the check, and otherwise take the model at 1 and give it one."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx import GraphProto, ModelProto

from onnxsim_guard import logs
from onnxsim_guard.errors import GuardError
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.types import Type
from onnxsim_guard.options import Options
from onnxsim_guard.passes.batching.conversion import with_a_batch
from onnxsim_guard.passes.batching.ends import choose_axes, declare_inputs, renamed_batch
from onnxsim_guard.passes.engine import Context, manager
from onnxsim_guard.passes.legalizing.conversion import raise_opset
from onnxsim_guard.passes.legalizing.legalizer import Legalize
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.passes.preparing.signature import named_shapes
from onnxsim_guard.pipeline import TIDY
from onnxsim_guard.report import Batch, Check, Verdict
from onnxsim_guard.sizes import KIB, MIB
from onnxsim_guard.storage.reading import Source
from onnxsim_guard.verify import batch_inputs
from onnxsim_guard.verify.batches import BatchComparer
from onnxsim_guard.verify.samples import fitted_samples

# The batches at which a free one is checked.
_CHECKED_SIZES = (3, 2, 5, 1)
_RUNS_AT_A_FIXED_SIZE = 3
# A fixed batch is not run if it is above the first, and one of its values is above the second.
_ALWAYS_RUN, _LARGEST_VALUE = 8, 128 * MIB
# What a sample costs the check, however small it is.
_SMALLEST_SAMPLE = 32 * KIB


class Batching:
    """`start` is the model with its batch, before the pipeline."""

    def __init__(
        self, source: Source, model: ModelProto, given: Context, former_inputs: set[str], scratch: Callable[[], Path]
    ) -> None:
        """`given` is `model`, prepared. Raises GuardError if it cannot have a batch."""
        assert given.options.batch is not None
        self._source, self._model, self._given, self._scratch = source, model, given, scratch
        self._options, self._size = given.options, given.options.batch
        self._former_inputs, axes = former_inputs, choose_axes(given)
        self._comparers: dict[tuple[object, ...], BatchComparer] = {}
        self._early_check: Check | None = None
        # In a model whose batch is free, an input with a fixed size of 1 was made to be shared.
        self._axes = axes._replace(inputs={name: axis for name, axis in axes.inputs.items() if name in axes.free})
        may_be_free = bool(axes.free) and (self._axes == axes or not self._options.batch_inputs)
        self._was_free = may_be_free and self._passes_as_it_is()
        if not self._was_free:
            self._axes = axes
        self.start = self._with_size(self._size)
        self.start.findings.warnings = list(dict.fromkeys([*given.findings.warnings, *self.start.findings.warnings]))
        self.start.findings.warnings += self._samples()[1]

    def summary(self) -> Batch:
        graph, axes = self.start.model.graph, self._axes
        stored = {tensor.name for tensor in graph.initializer}
        shared = tuple(value.name for value in graph.input if value.name not in {*axes.inputs, *stored})
        return Batch(self._size, dict(axes.inputs), dict(axes.outputs), shared, self._was_free)

    def result_options(self) -> Options:
        """With the user's test inputs made fit for the batched model."""
        size = self._size if isinstance(self._size, int) else 1
        needed = self._samples()[0] if self._options.measures_float16 else ()
        samples = tuple(batch_inputs.joined([sample], self._axes.inputs, size) for sample in needed)
        return replace(self._options, input_data=samples, **self._test_sizes(0))

    def comparer(self) -> BatchComparer | None:
        """None if the result cannot be compared itself. Then the batch is checked now, before it is simplified."""
        options = self._options
        is_lossy = not options.check_n and (self._given.switches.has_foreign_rewrites or options.downcast_float64)
        size = self._size if self._is_runnable else _CHECKED_SIZES[0]
        comparer = self._comparer([size] * _RUNS_AT_A_FIXED_SIZE if isinstance(size, int) else self._free_sizes())
        if size == self._size and not is_lossy:
            return comparer
        check, _ = comparer.check(self._with_size(size))
        self._early_check = replace(check, detail=f"{check.detail}, before simplifying")
        self.confirmed(check)
        return None

    def confirmed(self, check: Check) -> Check:
        """Raises GuardError unless the batch was shown to be right."""
        check = self._early_check or check
        if check.verdict is Verdict.DIFFERENT:
            raise GuardError(
                f"--batch: the result does not give what the input model gives sample by sample: {check.detail}; "
                "nothing was written; if that is rounding, widen --check-atol, or else cut the model with --outputs"
            )
        if check.verdict is not Verdict.SAME:
            raise GuardError(f"--batch is always checked, and nothing was written: {check.detail}")
        return check

    def _passes_as_it_is(self) -> bool:
        axes, graph = self._axes, self._given.model.graph
        for value in graph.input:
            shape = Type.from_proto(value.type).shape or ()
            if any(dim in axes.labels and axis != axes.inputs.get(value.name) for axis, dim in enumerate(shape)):
                return False
        logs.progress.info("trying the batch that the model declares")
        fixed = [self._size] if isinstance(self._size, int) and self._is_runnable else []
        comparer = self._comparer([*self._free_sizes(), *fixed])
        bare = scopes.copy_of(self._given.model)
        bare.graph.ClearField("value_info")  # onnxruntime would act on shapes that were saved for one sample.
        check, _ = comparer.check_model(renamed_batch(bare, axes, min(axes.labels, default="batch")))
        return check.verdict is Verdict.SAME and comparer.is_telling

    def _with_size(self, size: int | str) -> Context:
        given = self._given
        if self._was_free:
            return prepare(renamed_batch(self._model, self._axes, size), given.weights, self._options, given.budget)
        logs.progress.info("following the batch through the model")
        single = self._single(inline_functions=size != 1 or self._options.inline_functions)
        manager.run(raise_opset, single)
        if any(map(scopes.domain_of, scopes.nodes(single.model.graph))):  # Only standard ops have batching rules.
            manager.run(Legalize(tidy=TIDY), single)
        known = set(scopes.defined_names(self._source.model.graph))
        return replace(with_a_batch(single, self._axes, size, known), switches=given.switches)

    def _at_one(self) -> Options:
        """The user's pins, and more that make the batch 1."""
        options, axes, graph = self._options, self._axes, self._model.graph
        shapes: dict[str | None, Sequence[int]] = {}
        shapes |= named_shapes(graph, options.overwrite_input_shapes, "--overwrite-input-shape").items()
        for name in axes.free:
            ranks = (len(v.type.tensor_type.shape.dim) for v in self._given.model.graph.input if v.name == name)
            shapes[name] = _with_entry(shapes.get(name) or [0] * next(ranks), axes.inputs[name], 1)
        return replace(options, overwrite_input_shapes=shapes, dims={**options.dims, **dict.fromkeys(axes.labels, 1)})

    def _single(self, **changes: Any) -> Context:
        return prepare(self._model, self._given.weights, replace(self._at_one(), **changes), self._given.budget)

    def _comparer(self, sizes: Sequence[int]) -> BatchComparer:
        """Only the last one is kept, since each stores its outputs under the same names."""
        if (key := (*sizes, *self._axes.inputs)) not in self._comparers:
            count = max(self._options.check_n, len(sizes))
            options = replace(self._at_one(), check_n=count, input_data=self._samples()[0], input_fill="random")
            options, single = replace(options, **self._test_sizes(1)), self._single().graph
            self._comparers = {key: BatchComparer(self._source, options, self._scratch(), single, self._axes, sizes)}
            self._comparers[key].require_runnable()
        return self._comparers[key]

    def _free_sizes(self) -> list[int]:
        asked = (size for name, size in self._options.check_dims.items() if name in self._batch_names() and size)
        return [*_CHECKED_SIZES, *asked]

    def _batch_names(self) -> set[int | str]:
        return {self._size, *self._axes.labels}

    @cached_property
    def _is_runnable(self) -> bool:
        if not isinstance(self._size, int) or self._size <= _ALWAYS_RUN:
            return True
        values = (value for value in self._single().graph.values.values() if not value.constant)
        return self._size * max(_bytes_at_least(value.type) for value in values) <= _LARGEST_VALUE

    def _samples(self) -> tuple[tuple[dict[str, Any], ...], list[str]]:
        """The user's test inputs, one sample each, and warnings about them. They may be given as batches."""
        declared, axes = GraphProto(input=self._given.declared.inputs), self._axes.inputs
        declare_inputs(declared, axes, None)
        given, warnings = fitted_samples(self._options, declared.input, self._former_inputs)
        return tuple(sample for batch in given for sample in batch_inputs.split(batch, axes)), warnings

    def _test_sizes(self, batch: int) -> dict[str, Any]:
        """The options that give sizes to test at, without what they say of the batch."""
        options, axes = self._options, self._axes.inputs
        shapes = named_shapes(self._given.model.graph, options.test_input_shapes, "--test-input-shape")
        return {
            "test_input_shapes": {n: _with_entry(s, axes[n], batch) if n in axes else s for n, s in shapes.items()},
            "check_dims": {name: size for name, size in options.check_dims.items() if name not in self._batch_names()},
        }


def _with_entry(shape: Sequence[int], axis: int, size: int) -> list[int]:
    return [size if place == axis else entry for place, entry in enumerate(shape)]


def _bytes_at_least(type_: Type) -> int:
    sizes = tuple(size for size in type_.shape or () if isinstance(size, int))
    return max(Type(type_.dtype, sizes).nbytes or 0, _SMALLEST_SAMPLE)
