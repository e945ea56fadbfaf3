"""A model's own functions. Each stays as it is, is converted as a model of its own, or is inlined."""

from collections.abc import Callable, Mapping
from copy import copy

from onnx import FunctionProto, ModelProto, NodeProto, ValueInfoProto

from onnxsim_guard.analysis import calls
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.schemas import schema_at
from onnxsim_guard.options import Options
from onnxsim_guard.passes.engine import Context, Evidence, Node, commit
from onnxsim_guard.passes.engine.commits import Overhaul
from onnxsim_guard.passes.opsets.adapters import adapters_for
from onnxsim_guard.passes.opsets.changes import Change, changes_between
from onnxsim_guard.passes.opsets.versions import ir_version_of, versions_at
from onnxsim_guard.passes.preparing import constants
from onnxsim_guard.passes.preparing.functions import inline_functions, write_defaults
from onnxsim_guard.passes.preparing.prepare import prepare

_FIRST_IR_WITH_FUNCTIONS, _FIRST_IR_WITH_DEFAULTS, _FIRST_IR_WITH_OVERLOADS = 8, 9, 10

Key = tuple[str, str, str]


def functions_for(context: Context, target: int, converts: Callable[[Context], bool]) -> list[FunctionProto]:
    """Those that the model is to have at the target opset. The others are inlined now."""
    model, ir_version = context.model, ir_version_of(target)
    given = {(function.domain, function.name, function.overload): function for function in model.functions}
    if not given:
        return []
    if ir_version < _FIRST_IR_WITH_DEFAULTS and any(function.attribute_proto for function in model.functions):
        write_defaults(model)
        context.start_over()
    callees = {key: set(map(_callee, scopes.with_nested(given[key].node))) & given.keys() for key in given}
    allowed = {key for key in given if ir_version >= (_FIRST_IR_WITH_OVERLOADS if key[2] else _FIRST_IR_WITH_FUNCTIONS)}
    if ir_version < _FIRST_IR_WITH_DEFAULTS:
        allowed -= _with_defaults_passed_on(model, given)
    same = {key for key in allowed if _stays(given[key], target)}
    for _ in given:
        if not (callers := {key for key in same if not callees[key] <= same}):
            break
        same -= callers
    kept = {key: given[key] for key in same}
    sites: dict[Key, list[Node]] = {}
    for node in context.graph.nodes:
        sites.setdefault(_callee(node.proto), []).append(node)
    # A call within a function has no types to test with.
    for key in sorted((allowed & sites.keys()) - same - set[Key]().union(*callees.values())):
        if not callees[key] and (function := _converted(context, given[key], sites[key], target, converts)):
            kept[key] = function
    result = [_dated(kept[key], target) for key in given if key in kept]
    if len(kept) < len(given):
        context.findings.warnings.append(
            f"inlined {len(given) - len(kept)} of the model's functions for opset {target}"
        )
        _inline_all_but(context, set(kept))
    return result


def _callee(node: NodeProto) -> Key:
    return node.domain, node.op_type, node.overload


def _with_defaults_passed_on(model: ModelProto, given: Mapping[Key, FunctionProto]) -> set[Key]:
    """Where a call hands on an attribute of its own caller's, only that caller knows whether the default counts."""
    found: set[Key] = set()
    for node in scopes.function_nodes(model):
        defaults = {entry.name for entry in given[key].attribute_proto} if (key := _callee(node)) in given else set()
        if any(entry.ref_attr_name and entry.name in defaults for entry in node.attribute):
            found.add(key)
    return found


def _stays(function: FunctionProto, opset: int) -> bool:
    """Whatever its types are."""
    given, wanted = scopes.opsets(function), versions_at(function, opset)

    def stays(node: NodeProto) -> bool:
        source, target = given.get(node.domain, 0), wanted.get(node.domain, 0)
        if node.domain not in wanted or not schema_at(node.op_type, source, node.domain):
            return True
        changes = set(changes_between(node.op_type, source, target, node.domain).values())
        if target < source:
            return not changes and schema_at(node.op_type, target, node.domain) is not None
        return changes <= {Change.SAME, Change.WIDER} and not adapters_for(node.op_type, source, target)

    return all(map(stays, scopes.with_nested(function.node)))


def _converted(
    context: Context, function: FunctionProto, sites: list[Node], target: int, converts: Callable[[Context], bool]
) -> FunctionProto | None:
    """None unless all its calls have the same attributes, types and ranks, and it converts with no warning."""
    kinds = {(node.signature, *(v and (v.type.dtype, v.rank, v.type.other) for v in node.inputs)) for node in sites}
    if len(kinds) > 1:
        return None
    graph = calls.instantiated(function, sites[0].proto)
    for place, (name, value) in enumerate(zip(function.input, sites[0].inputs, strict=False)):
        if value:
            sizes = zip(*(node.input(place).sizes or () for node in sites), strict=True)
            shape = tuple(each[0] if isinstance(each[0], int) and len(set(each)) == 1 else None for each in sizes)
            type_ = value.type if value.rank is None else value.type._replace(shape=shape)
            graph.input.append(ValueInfoProto(name=name, type=type_.to_proto()))
    imports = {scopes.domain_of(entry): entry.version for entry in function.opset_import}
    model = ModelProto(ir_version=context.model.ir_version, graph=graph)
    scopes.set_opsets(model, imports | scopes.opsets(context.model))
    options = Options(target_opset_version=target, check_rewrites=context.options.check_rewrites)
    inner = prepare(model, context.weights, options, context.budget)
    inner.findings.tally = copy(context.findings.tally)
    if not converts(inner) or inner.findings.warnings:
        return None
    context.findings.tally, body = inner.findings.tally, inner.model.graph
    constants.lower(inner.model, body, {tensor.name for tensor in body.initializer})
    result = _dated(function, target)
    del result.node[:], result.value_info[:]
    result.node.extend(body.node)
    return result


def _dated(function: FunctionProto, opset: int) -> FunctionProto:
    """With the imports of the opset, and nothing that is newer. Its calls must have its defaults already."""
    result, versions = FunctionProto(), versions_at(function, opset)
    result.CopyFrom(function)
    for entry in result.opset_import:
        entry.version = versions.get(scopes.domain_of(entry), entry.version)
    if ir_version_of(opset) < _FIRST_IR_WITH_DEFAULTS:
        result.attribute.extend(entry.name for entry in result.attribute_proto)
        result.ClearField("attribute_proto")
    if ir_version_of(opset) < _FIRST_IR_WITH_OVERLOADS:
        result.ClearField("value_info")
    return result


def _inline_all_but(context: Context, kept: set[Key]) -> None:
    def is_kept(function: FunctionProto) -> bool:
        return (function.domain, function.name, function.overload) in kept

    model = scopes.copy_of(context.model)
    scopes.keep_only(model.functions, lambda function: not is_kept(function))
    model = inline_functions(model, way_out="choose another --target-opset")
    constants.lift(model.graph, context.weights)
    commit(context, Overhaul(model), Evidence.EXACT)
    scopes.keep_only(context.model.functions, is_kept)
