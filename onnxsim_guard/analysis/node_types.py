"""The types of one node's outputs: by the symbolic rules. Where they have no answer, ONNX's inference is a hint."""

from onnx import TensorProto

from onnxsim_guard import ops
from onnxsim_guard.analysis.dataflow import Node, Value
from onnxsim_guard.analysis.evaluation import Evaluator, fingerprint
from onnxsim_guard.analysis.inference import Inference
from onnxsim_guard.ir.types import UNKNOWN, Type
from onnxsim_guard.storage.validation import check_rank, check_shape
from onnxsim_guard.symbolic import dispatch
from onnxsim_guard.symbolic.expressions import Expr
from onnxsim_guard.symbolic.tensors import MOST_ELEMENTS, Tensor

_LONGEST_FLOAT_SETTING = 16  # Resize's scales and roi.
# Their rules say more than a static shape, or know better than inference does.
_ALWAYS_BY_RULE = dispatch.DISPUTABLE_OPS | {"Shape", "Size", "SequenceConstruct", "SequenceEmpty", "SplitToSequence"}


class NodeTypes:
    def __init__(self, inference: Inference, evaluator: Evaluator) -> None:
        self._inference, self._evaluator = inference, evaluator

    def assign(self, node: Node) -> None:
        """Set the type of each output. A dimension that is still None is for the caller to name."""
        if node.op in ops.ARITHMETIC and _pairs_data_with_weight(node):
            key: tuple[object, ...] = (node.signature, *[(v.type, v.constant) for v in node.reads], "by type")
        elif node.op in ops.SPREADING and _spreads_weight(node):
            key = (node.signature, node.input(0).type, self._key(node.input(1)), "by type")
        else:
            key = (node.signature, *[value and (value.key or self._key(value)) for value in node.inputs])
        if (known := node.facts.memo.get(key)) is not None:
            for place, value in enumerate(node.outputs):
                value.type, value.symbolic = known[place]
            return
        learnt = node.facts.learnt
        self._work_out(node)
        if node.facts.learnt == learnt and not node.disputed and not node.unproved and not _makes_a_symbol(node):
            node.facts.memo[key] = [(value.type, value.symbolic) for value in node.outputs]

    def _key(self, value: Value) -> object:
        is_integer = value.type.dtype in (TensorProto.INT64, TensorProto.INT32)
        is_setting = is_integer or (value.type.elements or 0) <= MOST_ELEMENTS
        content = self._evaluator.content(value) if is_setting else None
        known = value.symbolic
        if content is not None:
            value.key = value.type, value.constant, fingerprint(content)
        elif known and known.is_container:
            value.key = object()
        else:
            held = (known.elements, known.ratios, known.reach) if known else ()
            value.key = value.type, any(held) and held
        return value.key

    def _work_out(self, node: Node) -> None:
        if node.op in ops.SHAPE_INPUT and node.has_input(ops.SHAPE_INPUT[node.op]):
            check_rank(node.name, node.input(ops.SHAPE_INPUT[node.op]).type.elements or 0)
        signature = node.signature
        is_static = all(value.type.static is not None and not _holds_sizes(value) for value in node.reads)
        inferred = self._inferred(node, signature) if is_static else None
        # On static shapes, a test holds inference to the same answers as these ops' rules, and it is faster.
        is_as_rule = node.op in dispatch.OPS and node.op not in _ALWAYS_BY_RULE
        if inferred and is_as_rule and all(type_.static is not None for type_ in inferred):
            for value, type_ in zip(node.outputs, inferred, strict=True):
                value.type = type_
            return
        tensors = self._by_rule(node)
        if not is_static:
            is_complete = all(tensor.shape is not None for tensor in tensors)
            inferred = (self._dtypes(node, signature) if is_complete else None) or self._inferred(node, signature)
        for value, tensor, type_ in zip(node.outputs, tensors, inferred or [UNKNOWN] * len(tensors), strict=True):
            _combine(node, value, tensor, type_)
        # onnxsim has inference of its own for onnxruntime's ops, and knows the shapes in a sequence.
        if node.proto.domain == "com.microsoft" or any(value.type.other for value in node.reads):
            node.unproved |= any(value.type.shape is None and not value.type.other for value in node.outputs)

    def _by_rule(self, node: Node) -> list[Tensor]:
        found = None
        if node.op in dispatch.OPS and node.op not in self._inference.functions:
            inputs = [self._evaluator.symbolic(value) if value else None for value in node.inputs]
            found = dispatch.infer(node.proto, node.op, self._inference.opset, inputs, node.facts)
            node.disputed = bool(node.outputs) and node.facts.is_disputed(node.output.name)
        if found is None:
            return [Tensor()] * len(node.outputs)
        if len(found) == len(node.outputs):
            return found
        return [tensor for tensor, name in zip(found, node.proto.output, strict=True) if name]

    def _dtypes(self, node: Node, signature: object) -> tuple[Type, ...] | None:
        """Inference without shapes, whose answer serves every node of a kind."""
        key = ("dtypes", signature, *[value and (value.type.dtype, value.type.other) for value in node.inputs])
        types: tuple[Type, ...] | None = self._evaluator.memo.get(key, ())
        if types == ():
            given = {value.name: value.type._replace(shape=None) for value in node.reads}
            types = self._inference.outputs(node.proto, node.op, given, {})
            types = tuple(Type(t.dtype) for t in types) if types and all(t.dtype for t in types) else None
            self._evaluator.memo[key] = types
        return types

    def _inferred(self, node: Node, signature: object) -> tuple[Type, ...] | None:
        settings = {} if node.op in ops.ELEMENTWISE else self._settings(node)
        key = (signature, *[value and (value.type, settings.get(value)) for value in node.inputs])
        types: tuple[Type, ...] | None = self._evaluator.memo.get(key, ())
        if types == ():
            contents = {value.name: value.content for value in settings if value.content is not None}
            types = self._inference.outputs(node.proto, node.op, {v.name: v.type for v in node.reads}, contents)
            for type_ in types or ():
                check_shape(node.name, type_.shape)
            self._evaluator.memo[key] = types
        return types

    def _settings(self, node: Node) -> dict[Value, bytes]:
        """The known inputs that may steer the result's shape, such as axes, pads and scales."""
        found = {}
        for value in node.reads:
            if value.content is None and value.tensor is None:
                continue
            is_index = value.type.dtype in (TensorProto.INT64, TensorProto.INT32) and len(value.type.shape or ()) < 2
            if is_index or (value.type.elements or 0) <= _LONGEST_FLOAT_SETTING:
                content = self._evaluator.content(value)
                if content is not None:
                    found[value] = fingerprint(content)
        return found


def _pairs_data_with_weight(node: Node) -> bool:
    """Then the weight's values tell nothing about the result, and one answer serves every layer."""
    if len(node.inputs) != 2 or len(node.reads) != 2:
        return False
    data, weight = node.reads if node.reads[1].constant else node.reads[::-1]
    return weight.constant and not data.constant and not _holds_sizes(data)


def _spreads_weight(node: Node) -> bool:
    is_constant = len(node.reads) == 2 and all(value.constant for value in node.reads)
    return is_constant and node.input(0).type.dtype == TensorProto.FLOAT and node.input(1).type.elements is not None


def _makes_a_symbol(node: Node) -> bool:
    """Such a symbol belongs to this node alone, so no other node can share its result."""
    made = {name for value in node.outputs for name in _symbols_in(value) if node.facts.is_fresh(name)}
    is_sequence = any(value.symbolic and value.symbolic.is_container for value in node.outputs)
    return is_sequence or (bool(made) and not made <= {name for value in node.reads for name in _symbols_in(value)})


def _symbols_in(value: Value) -> set[str]:
    sizes = (*(value.type.shape or ()), *((value.symbolic and value.symbolic.elements) or ()))
    return {name for size in sizes if isinstance(size, Expr) for name in size.symbols}


def _holds_sizes(value: Value) -> bool:
    known = value.symbolic
    return known is not None and not value.constant and bool(known.elements or known.ratios or known.reach)


def _combine(node: Node, value: Value, tensor: Tensor, inferred: Type) -> None:
    """The rule's shape stands. Where inference gives another number, neither can be saved."""
    shape, dtype = tensor.shape, inferred.dtype or tensor.dtype
    if inferred.other or shape is None:
        hint = inferred if inferred.other else Type(dtype, inferred.shape)
        node.unproved |= hint.shape is not None
        value.type = hint if node.facts.takes_hints and not node.disputed else hint.without_shape()
        value.symbolic = tensor if tensor.is_container else None
        return
    value.type, value.symbolic = Type(dtype, shape), tensor if tensor.dtype == dtype else tensor._replace(dtype=dtype)
    if inferred.shape is None or inferred.shape == shape or node.disputed:
        return
    pairs = list(zip(shape, inferred.shape, strict=False))
    if len(shape) != len(inferred.shape):
        node.disputed, value.type, value.symbolic = True, Type(dtype), None
    elif any(isinstance(a, int) and isinstance(b, int) and a != b for a, b in pairs):
        agreed = tuple(a if a == b else None for a, b in pairs)
        node.disputed, value.type, value.symbolic = True, Type(dtype, agreed), None
    elif any(isinstance(b, int) and node.facts.has_fresh(a) for a, b in pairs):
        node.unproved = True
        if node.facts.takes_hints:
            value.type, value.symbolic = Type(dtype, tuple(b if isinstance(b, int) else a for a, b in pairs)), None
