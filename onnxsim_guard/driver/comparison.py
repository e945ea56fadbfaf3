"""--compare: whether two models compute the same, and where they part."""

import tempfile
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from onnx import GraphProto, TensorProto

from onnxsim_guard import logs
from onnxsim_guard.driver import cut
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.ir.types import FLOATS, Type
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.preparing.pinning import dim_names
from onnxsim_guard.passes.preparing.prepare import prepare
from onnxsim_guard.policy.budget import Budget
from onnxsim_guard.report import Comparison, Verdict
from onnxsim_guard.storage.reading import ModelLike, Source, read
from onnxsim_guard.storage.weights import Weights
from onnxsim_guard.verify import instruments
from onnxsim_guard.verify.compare import Comparer
from onnxsim_guard.verify.samples import fitted_samples

_LISTED = 4


def compare_models(first: ModelLike, second: ModelLike, options: Options) -> Comparison:
    """Raises GuardError if they cannot be compared."""
    if not options.check_n:
        raise GuardError("CHECK_N is 0, so nothing would be compared; give 1 or more")
    logs.progress.info("reading the models")
    with explained("make a scratch folder", "free some space, or set TMPDIR"):
        folder = tempfile.TemporaryDirectory(prefix="onnxsim-guard-")
    with folder as scratch, closing(Weights()) as weights:
        sources = [read(model, weights) for model in (first, second)]
        one, other = (_prepared(source, options, sources) for source in sources)
        sizes = _common_sizes(one, other)
        gone = {value.name for value in sources[0].model.graph.input}
        samples, warnings = fitted_samples(options, one.model.graph.input, gone)
        options = replace(options, input_data=samples, test_input_shapes=sizes | dict(options.test_input_shapes))
        options = replace(options, dims={}, overwrite_input_shapes={}, constant_inputs={})  # They are in the models.
        in_float16 = any(v.type.dtype == TensorProto.FLOAT16 for c in (one, other) for v in c.graph.values.values())
        reference, model = (
            instruments.as_on_a_device(each.graph) if in_float16 else each.model for each in (one, other)
        )
        dtypes = _common_types(reference.graph, model.graph)
        reference, model = (instruments.in_types(each, dtypes) for each in (reference, model))
        comparer = Comparer(Source(reference, weights, 0), options, Path(scratch), one.graph, in_float16=in_float16)
        check = comparer.compare(model, other.model)
    if check.verdict is Verdict.UNCHECKED:
        raise GuardError(f"the models cannot be compared: {check.detail}")
    is_same = check.verdict is Verdict.SAME
    return Comparison(
        is_same, check.value, check.node, check.distance, check.detail, check.random_outputs, (*warnings,)
    )


def _prepared(source: Source, options: Options, both: list[Source]) -> Context:
    """A pin may be about the other model alone, as when this one was made with it."""
    graphs = [each.model.graph for each in both]

    def applies(name: str | None, known: list[set[str]]) -> bool:
        return name in known[both.index(source)] or not any(name in names for names in known)

    inputs, dims = [{value.name for value in graph.input} for graph in graphs], list(map(dim_names, graphs))
    options = replace(
        options,
        dims={name: size for name, size in options.dims.items() if applies(name, dims)},
        constant_inputs={name: data for name, data in options.constant_inputs.items() if applies(name, inputs)},
        inline_functions=True,
    )
    source, options, _ = cut.select(source, options)
    return prepare(source.model, source.weights, options, Budget.of(options, source.size, source.external_bytes))


def _common_types(one: GraphProto, other: GraphProto) -> dict[str, int]:
    """The first model's, but for an output that would lose what the second gives."""
    dtypes = {value.name: value.type.tensor_type.elem_type for value in (*one.input, *one.output)}
    for value in other.output:
        pair = {dtypes[value.name], value.type.tensor_type.elem_type}
        if len(pair) > 1 and not pair <= FLOATS and pair.isdisjoint((TensorProto.UNDEFINED, TensorProto.STRING)):
            dtypes[value.name] = TensorProto.INT64 if pair.isdisjoint(FLOATS) else TensorProto.DOUBLE
    return dtypes


def _common_sizes(one: Context, other: Context) -> dict[str | None, list[int]]:
    """The sizes that only the second model fixes, as test shapes for the first."""
    for role, flag in (("input", "--set-input or --inputs"), ("output", "--outputs")):
        names = [{value.name for value in getattr(each.model.graph, role)} for each in (one, other)]
        for which, alone in (("first", names[0] - names[1]), ("second", names[1] - names[0])):
            if alone:
                listed = ", ".join(map(repr, sorted(alone)[:_LISTED])) + ", ..." * (len(alone) > _LISTED)
                cause = f"only the {which} has the {role}{'s' * (len(alone) > 1)} {listed}"
                raise GuardError(f"the models cannot be compared: {cause}; bring both to the same ones with {flag}")
    types = {value.name: Type.from_proto(value.type) for value in other.model.graph.input}
    shapes: dict[str | None, list[int]] = {}
    for value in one.model.graph.input:
        first, second = Type.from_proto(value.type), types[value.name]
        sizes = [size if isinstance(size, int) else -1 for size in second.shape or ()]
        pairs = zip(first.shape or (), sizes, strict=False)
        is_ranked = first.shape is not None and second.shape is not None
        if is_ranked and (
            len(sizes) != len(first.shape or ()) or any(isinstance(a, int) and a != b >= 0 for a, b in pairs)
        ):
            cause = f"input {value.name!r} is {first} in the first and {second} in the second"
            raise GuardError(f"the models cannot be compared: {cause}; compare models that take the same input")
        if max(sizes, default=0) > 0:
            shapes[value.name] = sizes
    return shapes
