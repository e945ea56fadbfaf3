"""The notes that PyTorch's exporter leaves for debugging: finding them, reading them and dropping them."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, StringStringEntryProto

from onnxsim_guard.ir import scopes

_PREFIXES = ("pkg.torch.", "pkg.onnxscript.")
_NAMESPACE, _STACK_TRACE = "namespace", "pkg.torch.onnx.stack_trace"
# PyTorch's reads ": Net/encoder: net.Encoder/add: aten.add.Tensor", from the root module to the call.
_PYTORCHS_NAMESPACE = re.compile(r"^: [^/]+/.*: |\w: aten\.")
_FRAME = re.compile(r'^ *File "(?P<path>[^"\n]*)", line (?P<line>\d+).*(?:\n(?! *File ")(?P<code>.*))?', re.MULTILINE)
_IN_PYTORCH = re.compile(r"-packages[\\/]torch[\\/]")
_TENSOR_KINDS = (
    AttributeProto.TENSOR,
    AttributeProto.TENSORS,
    AttributeProto.SPARSE_TENSOR,
    AttributeProto.SPARSE_TENSORS,
)
_TAG_BYTES = 2


@dataclass(frozen=True)
class Origin:
    """Where in the user's program a node was made."""

    namespace: str = ""
    stack_trace: str = ""

    @property
    def module(self) -> str:
        """The innermost one, like `encoder.layer.0 (BertLayer)`."""
        *modules, _call = self.namespace.split("/")
        path, _, class_path = modules[-1].partition(": ") if modules else ("", "", "")
        class_name = class_path.rpartition(".")[2]
        return f"{path} ({class_name})" if path and class_name else path or class_name

    @property
    def source(self) -> str:
        """The innermost line outside PyTorch itself, like `net.py:12: y = x + 1`."""
        frames = list(_FRAME.finditer(self.stack_trace))
        if not frames:
            return ""
        frame = next((frame for frame in reversed(frames) if not _IN_PYTORCH.search(frame["path"])), frames[-1])
        return ": ".join(filter(None, [f"{frame['path']}:{frame['line']}", (frame["code"] or "").strip()]))


def origins(graph: GraphProto) -> dict[str, Origin]:
    """By the node's name."""
    found = {}
    for node in scopes.nodes(graph):
        if notes := {entry.key: _text(entry.value) for entry in _notes_of(node)}:
            found[node.name] = Origin(notes.get(_NAMESPACE, ""), notes.get(_STACK_TRACE, ""))
    return found


def drop(model: ModelProto) -> None:
    for holder in holders(model):
        if notes := _notes_of(holder):
            keys = {entry.key for entry in notes}
            scopes.keep_only(holder.metadata_props, lambda entry, keys=keys: entry.key not in keys)  # type: ignore[misc]


def bytes_in(items: Iterable[Any]) -> int:
    """What the notes of these messages take, to within a byte or two each."""
    return sum(entry.ByteSize() + _TAG_BYTES for item in items for entry in _notes_of(item))


def holders(model: ModelProto) -> Iterator[Any]:
    """Every message that has a place for metadata. None at all where a search of the bytes rules the notes out."""
    data = model.SerializeToString()
    if not any(key.encode() in data for key in (*_PREFIXES, _NAMESPACE)):
        return
    yield model
    for graph in scopes.graphs(model.graph):
        yield from (graph, *graph.input, *graph.output, *graph.value_info, *graph.initializer)
        rare: list[Any] = [*graph.sparse_initializer]
        for node in graph.node:
            yield node
            rare += (entry for entry in node.attribute[:] if entry.type in _TENSOR_KINDS)
        yield from _annotatable(rare)
    yield from _annotatable([*model.functions, *model.training_info])


def _annotatable(messages: Iterable[Any]) -> Iterator[Any]:
    return (inner for message in messages for inner in scopes.messages(message) if hasattr(inner, "metadata_props"))


def _notes_of(holder: Any) -> list[StringStringEntryProto]:
    entries = holder.metadata_props[:]
    notes = [entry for entry in entries if _text(entry.key).startswith(_PREFIXES)]
    # Anyone may use so plain a key. It is the exporter's on a node, beside its other keys or in its form.
    for entry in entries if isinstance(holder, NodeProto) else ():
        if entry.key == _NAMESPACE and (notes or _PYTORCHS_NAMESPACE.search(_text(entry.value))):
            notes.append(entry)
    return notes


def _text(field: str | bytes) -> str:
    """protobuf gives bytes for text that is not UTF-8."""
    return field.decode(errors="replace") if isinstance(field, bytes) else field
