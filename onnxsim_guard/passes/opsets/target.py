"""What the target opset makes of one node: the same node, another spelling, or an obstacle."""

from collections.abc import Iterable, Mapping, Set
from typing import NamedTuple

from onnx import NodeProto, TensorProto, TypeProto, defs

from onnxsim_guard.analysis.runtime import Kernels, newest_opset
from onnxsim_guard.gate.subgraphs import with_opsets
from onnxsim_guard.ir import scopes
from onnxsim_guard.ir.extract import extract_node
from onnxsim_guard.ir.schemas import first_opset, has_definition, schema_at, with_formals
from onnxsim_guard.ir.types import Type
from onnxsim_guard.passes.engine import Builder, Context, Node, Replacement, Value, annotations
from onnxsim_guard.passes.opsets import attention, classical, negatives, windows  # noqa: F401 (for their adapters)
from onnxsim_guard.passes.opsets.adapters import WITH_FORERUNNERS, adapters_for
from onnxsim_guard.passes.opsets.changes import Change, changes_between
from onnxsim_guard.passes.opsets.forms import Form, ObstacleError
from onnxsim_guard.passes.opsets.versions import target_of, versions_at
from onnxsim_guard.symbolic.expressions import Size


class Respelling(NamedTuple):
    replacement: Replacement
    # If so, it holds even where it cannot be run.
    is_structural: bool


class OpsetTarget:
    """Rules reach it through `context.cached`."""

    def __init__(self, context: Context) -> None:
        self._context, self._sources = context, scopes.opsets(context.model)
        self.opset = target_of(context.options) or context.graph.inference.opset
        self.versions = versions_at(context.model, self.opset)
        self._like = with_opsets(context.model, self.versions)
        self._kernels = Kernels(self._like, context.weights)
        self._has_kernel: dict[object, bool] = {}
        self._staying: set[object] = set()
        # The sizes that the conversion takes to be above 0, each with the first node for which it does.
        self.nonzero: dict[Size, str] = {}

    def note_nonzero(self, sizes: Iterable[Size], node: Node) -> None:
        for size in sizes:
            self.nonzero.setdefault(size, node.name)

    def takes(self, node: Node, retyped: Mapping[Value, int] | None = None) -> bool:
        """With `retyped`, whether it would if these values had these element types."""
        try:
            self.respelling(node, retyped)
        except ObstacleError:
            return False
        return True

    def respelling(self, node: Node, retyped: Mapping[Value, int] | None = None) -> Respelling | None:
        """None for a node that means the same as it stands."""
        domain, op_type = node.proto.domain, node.proto.op_type
        if domain not in self.versions or (old := schema_at(op_type, self._sources[domain], domain)) is None:
            return None
        source, target = self._sources[domain], self.versions[domain]
        new, adapters = schema_at(op_type, target, domain), adapters_for(op_type, source, target)
        # onnxruntime runs some ops only through their bodies, and those only in some opsets.
        is_same = new and new.since_version == old.since_version and (source == target or not has_definition(new))
        if is_same and not any(each.below for each in adapters):
            return None
        values = [*filter(None, node.inputs), *node.outputs]
        types = {v.name: v.type._replace(dtype=(retyped or {}).get(v, v.type.dtype)) for v in values}
        key = (node.signature, *map(bool, node.inputs), *((types[v.name].dtype, v.type.other) for v in values))
        if key in self._staying:
            return None
        form, op = Form(self._context.graph, node, old), Builder(self._context, node.scope, node.output.name)
        op.opset = self.opset
        if new is None and op_type not in WITH_FORERUNNERS:
            raise _too_new(old)
        for each in adapters:
            each.adapt(op, form)
        if (new := schema_at(form.op_type, target, domain)) is None:
            raise _too_new(old)
        if new.deprecated and not is_same:
            raise ObstacleError("it was withdrawn")
        steps = changes_between(op_type, source, target, domain) | changes_between(new.name, source, target, domain)
        changes = set(steps.values())
        if node.has_bodies and Change.UNLISTED in changes:
            raise ObstacleError("it has a version that is newer than the guard, and a body cannot be tested across it")
        proto = form.spelt_for(new, op)
        _check_types(proto, new, types)
        if form.is_spelt_as(proto) and not self._needs_a_test(node, old, new, changes):
            self._check_kernel(key, node, proto, types)
            if not adapters and not node.has_bodies:
                self._staying.add(key)
            return None
        replacement = self._replacing(op, node, proto)
        self._check_kernel(key, node, proto, types | {t.name: Type.of_tensor(t) for t, _ in replacement.tensors})
        return Respelling(replacement, form.is_structural and Change.UNLISTED not in changes)

    def _needs_a_test(self, node: Node, old: defs.OpSchema, new: defs.OpSchema, changes: Set[Change]) -> bool:
        """Though its spelling stays. One version may run by a kernel, and the other by its body or in the reference."""
        if not changes or node.has_bodies:
            return False
        is_past_kernels = max(old.since_version, new.since_version) > newest_opset() and changes != {Change.SAME}
        return (
            is_past_kernels or has_definition(old) or has_definition(new) or any(c.may_alter_results for c in changes)
        )

    def _replacing(self, op: Builder, node: Node, proto: NodeProto) -> Replacement:
        results = {
            value: op.graph.names.fresh(f"{value.name}_new") for value in node.outputs if value.name in proto.output
        }
        scopes.rename_in(proto.output, {value.name: name for value, name in results.items()})
        annotations.copy(node.proto, proto)
        op.add(proto)
        replacement = op.replacing(results, [node])
        replacement.opsets = {} if node.has_bodies else self.versions  # A body is still spelt the old way.
        return replacement

    def _check_kernel(self, key: object, node: Node, proto: NodeProto, types: Mapping[str, Type]) -> None:
        """A schema allows more types than onnxruntime has kernels for. A node that ran must still do so."""
        if node.has_bodies or self.opset > newest_opset() or not all(name in types for name in proto.input if name):
            return
        if key not in self._has_kernel:
            ranked = {name: type_.keeping_dims(lambda dim: False) for name, type_ in types.items()}
            now = extract_node(self._like, proto, {name: ranked[name] for name in proto.input if name})
            was = extract_node(self._context.model, node.proto, {value.name: _ranked(value) for value in node.reads})
            self._has_kernel[key] = self._kernels.loads(now) or not self._kernels.loads(was)
        if not self._has_kernel[key]:
            raise ObstacleError(
                f"onnxruntime does not run it on {_spelt(types[(node.reads or node.outputs)[0].name].to_proto())}"
            )


def _ranked(value: Value) -> Type:
    return value.type.keeping_dims(lambda dim: False)


def _too_new(schema: defs.OpSchema) -> ObstacleError:
    return ObstacleError(f"it came with {schema.domain or 'opset'} {first_opset(schema.name, schema.domain)}")


def _check_types(proto: NodeProto, schema: defs.OpSchema, types: Mapping[str, Type]) -> None:
    chosen: dict[str, str] = {}
    for name, formal in with_formals(proto, schema):
        if name not in types or not (spelt := _spelt(types[name].to_proto())):
            continue
        if spelt not in formal.types:
            raise ObstacleError(f"it works on {spelt}")
        if formal.is_homogeneous and chosen.setdefault(formal.type_str, spelt) != spelt:
            raise ObstacleError(f"it mixes {chosen[formal.type_str]} and {spelt}")


def _spelt(type_: TypeProto) -> str:
    """As schemas spell it. Empty if it is not wholly known, or is a map or a sparse tensor."""
    if dtype := type_.tensor_type.elem_type:
        return f"tensor({TensorProto.DataType.Name(dtype).lower()})"
    for kind, word in (("sequence_type", "seq"), ("optional_type", "optional")):
        if type_.HasField(kind) and (inner := _spelt(getattr(type_, kind).elem_type)):
            return f"{word}({inner})"
    return ""
