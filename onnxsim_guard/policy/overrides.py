"""What the user has said about particular nodes: --never-fold, --always-fold and should_fold."""

from collections.abc import Callable, Mapping
from enum import IntEnum
from typing import NamedTuple

from onnx import ModelProto, NodeProto

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.errors import nearest
from onnxsim_guard.ir import scopes
from onnxsim_guard.options import Fold, Options
from onnxsim_guard.report import Reason


class Priority(IntEnum):
    """An override to fold overcomes only what is weaker than itself."""

    MEMORY = 0
    DEFAULT = 1
    OP_TYPE = 2
    NAME = 3
    CALLBACK = 4
    IMPOSSIBLE = 5


class Override(NamedTuple):
    fold: bool
    priority: Priority
    reason: Reason


class Overrides:
    def __init__(self, options: Options, former_names: Mapping[str, str]) -> None:
        """`former_names` maps a node's name to the one in the input, where the two differ."""
        self.options, self._former_names = options, former_names
        self._answers: dict[str, bool | None] = {}
        self._any_listed = bool(options.never_fold or options.always_fold)
        # Nodes are made during a run too, and a remedy may name one.
        self._names_met: set[str] = set()
        # By the name of a node of an unrolled body, the names of the node that it is a copy of.
        self._inherited: dict[str, set[str]] = {}
        # Outputs of the Casts that undo --downcast-float64; folding one would undo the saving too.
        self.cast_backs: set[str] = set()

    def given(self, node: Node) -> Override | None:
        """What has been said of this node so far."""
        answer = self._answers.get(node.output.name) if self._answers and node.outputs else None
        if answer is not None:
            return Override(answer, Priority.CALLBACK, Reason.SHOULD_FOLD)
        if not self._any_listed:
            return None
        names = self._names_of(node.proto)
        self._names_met |= names
        for words, priority in ((names, Priority.NAME), ({node.op, node.proto.op_type}, Priority.OP_TYPE)):
            if words & self.options.never_fold:
                return Override(False, priority, Reason.NEVER_FOLD)
            if words & self.options.always_fold:
                return Override(True, priority, Reason.ALWAYS_FOLD)
        return None

    def inherit(self, name: str, original: NodeProto) -> None:
        """Let what the user says of `original` hold for its copy too."""
        if self._any_listed:
            self._inherited[name] = self._names_of(original)

    def labels_of(self, proto: NodeProto) -> set[str]:
        """All that a flag may call it."""
        return self._names_of(proto) | {proto.op_type, scopes.op_of(proto)}

    def _names_of(self, proto: NodeProto) -> set[str]:
        name = proto.name
        return {name, self._former_names.get(name, name), *filter(None, proto.output), *self._inherited.get(name, ())}

    def forbids(self, node: Node) -> bool:
        order = self.given(node)
        return order is not None and not order.fold

    def ask(self, node: Node, added_bytes: Callable[[], int]) -> None:
        """Put the node to `should_fold`, once however often it is planned."""
        should_fold = self.options.should_fold
        if should_fold is None or node.output.name in self._answers:
            return
        readers = dict.fromkeys(reader for value in node.outputs for reader in value.consumers)
        answer = should_fold(Fold(_copy(node), tuple(map(_copy, readers)), node.output_bytes, added_bytes()))
        self._answers[node.output.name] = None if answer is None else bool(answer)

    def unmatched(self, *models: ModelProto) -> list[str]:
        """A warning for each listed name that is in none of these forms of the model, and was not met since."""
        if not self._any_listed:
            return []
        nodes = [proto for model in models for proto in scopes.nodes(model.graph)]
        labels = {label for proto in nodes for label in (proto.name, proto.op_type, scopes.op_of(proto))}
        known = labels | self._names_met | {name for proto in nodes for name in proto.output}
        lists = {"--never-fold": self.options.never_fold, "--always-fold": self.options.always_fold}
        return [
            f"{flag} {name!r} matches no op type or node"
            + ("; CHECK_N goes before the flag" if name.isdecimal() else nearest(name, labels))
            for flag, names in lists.items()
            for name in sorted(names - known)
        ]


def _copy(node: Node) -> NodeProto:
    return NodeProto.FromString(node.proto.SerializeToString())
