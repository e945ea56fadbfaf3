"""What a model has around its nodes, and which IR version brought it."""

from collections.abc import Iterator

from onnx import ModelProto, defs

from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.schemas import schema_at
from onnxsim_guard.passes.engine import UNCHANGED, Context, Graph, PassResult, bookkeeping
from onnxsim_guard.passes.opsets.messages import Obstacle
from onnxsim_guard.passes.opsets.versions import ir_version_of, target_of
from onnxsim_guard.passes.preparing.repair import first_ir_with

_FIRST_IR_WITH_SPARSE_CONSTANTS, _FIRST_IR_WITH_DEVICES = 6, 11
_FIRST_IR_OF_KIND = {"optional_type": 8, "sparse_tensor_type": 8}


def values_in_the_way(graph: Graph, source: int, target: int) -> list[Obstacle]:
    """A model whose own opset is older than its values is not held to more at the target."""
    low, high = ir_version_of(target), ir_version_of(source)
    return [
        Obstacle("value", name, f"its type came with IR version {needed}", set())
        for name, needed in _needs_of_values(graph)
        if low < needed <= high
    ]


def _needs_of_values(graph: Graph) -> Iterator[tuple[str, int]]:
    for name, value in graph.values.items():
        kind = value.type.to_proto().WhichOneof("value") if value.type.other else None
        yield name, _FIRST_IR_OF_KIND.get(kind or "") or first_ir_with([value.type.dtype])
    for sparse in graph.model.graph.sparse_initializer:
        yield sparse.values.name, _FIRST_IR_WITH_SPARSE_CONSTANTS


@bookkeeping
def date_for_target(context: Context) -> PassResult:
    """An old runtime refuses a new IR version or import before it looks at any node."""
    model, target, warnings = context.model, target_of(context.options), context.findings.warnings
    if target is None:
        return UNCHANGED
    name, needed = max(_needs_of_values(context.graph), key=lambda need: need[1], default=("", 0))
    model.ir_version = min(model.ir_version, max(ir_version_of(target), needed))
    if model.ir_version > ir_version_of(target):
        warnings.append(f"the IR version is {model.ir_version}, newer than opset {target}, for the type of {name!r}")
    if model.ir_version < _FIRST_IR_WITH_DEVICES and _drop_devices(model):
        warnings.append(f"dropped the device configurations, which are newer than opset {target}")
    _trim_imports(model)
    return UNCHANGED  # The analysis still holds.


def _drop_devices(model: ModelProto) -> bool:
    """Whether it had any. onnx knows them from 1.18."""
    if not getattr(model, "configuration", None):
        return False
    model.ClearField("configuration")
    for node in (*scopes.nodes(model.graph), *scopes.function_nodes(model)):
        node.ClearField("device_configurations")
    return True


def _trim_imports(model: ModelProto) -> None:
    nodes = [*scopes.nodes(model.graph), *scopes.function_nodes(model)]
    used = {"", *(node.domain for node in nodes), *(function.domain for function in model.functions)}
    for imports in () if model.training_info else (model.opset_import, *(f.opset_import for f in model.functions)):
        scopes.keep_only(imports, lambda entry: scopes.domain_of(entry) in used)
    if (version := scopes.opsets(model).get(defs.ONNX_ML_DOMAIN)) and not model.functions:
        schemas = [
            schema_at(node.op_type, version, node.domain) for node in nodes if node.domain == defs.ONNX_ML_DOMAIN
        ]
        needed = max((schema.since_version if schema else version for schema in schemas), default=version)
        scopes.set_opsets(model, {defs.ONNX_ML_DOMAIN: needed})
