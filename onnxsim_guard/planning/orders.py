"""What the user has said about particular nodes: --never-fold, --always-fold and should_fold."""

import difflib
from collections.abc import Iterable, Mapping
from enum import IntEnum
from typing import NamedTuple

from onnx import ModelProto, NodeProto

from onnxsim_guard.model import scopes
from onnxsim_guard.options import Fold, Options
from onnxsim_guard.planning.dataflow import Step
from onnxsim_guard.planning.ledger import REACH, Ledger
from onnxsim_guard.report import Reason


class Strength(IntEnum):
    """An order to fold overcomes only what is weaker than itself."""

    MEMORY = 0
    DEFAULT = 1
    OP_TYPE = 2
    NAME = 3
    CALLBACK = 4
    IMPOSSIBLE = 5


class Order(NamedTuple):
    fold: bool
    strength: Strength
    reason: Reason


class Orders:
    def __init__(self, options: Options, former_names: Mapping[str, str]) -> None:
        """`former_names` maps a node's name to the one in the input, where the two differ."""
        self._options, self._former_names = options, former_names
        self._answers: dict[str, bool | None] = {}
        self._any_listed = bool(options.never_fold or options.always_fold)
        # Nodes are made during a run too, and a remedy may name one.
        self._names_met: set[str] = set()

    def given(self, step: Step) -> Order | None:
        """What has been said of this step so far."""
        answer = self._answers.get(step.output.name) if self._answers and step.outputs else None
        if answer is not None:
            return Order(answer, Strength.CALLBACK, Reason.SHOULD_FOLD)
        if not self._any_listed:
            return None
        name = step.node.name
        names = {name, self._former_names.get(name, name), *(value.name for value in step.outputs)}
        self._names_met |= names
        for words, strength in ((names, Strength.NAME), ({step.op, step.node.op_type}, Strength.OP_TYPE)):
            if words & self._options.never_fold:
                return Order(False, strength, Reason.NEVER_FOLD)
            if words & self._options.always_fold:
                return Order(True, strength, Reason.ALWAYS_FOLD)
        return None

    def forbids(self, step: Step) -> bool:
        order = self.given(step)
        return order is not None and not order.fold

    def ask(self, step: Step, ledger: Ledger) -> None:
        """Put the step to `should_fold`, once however often it is planned."""
        should_fold = self._options.should_fold
        if should_fold is None or step.output.name in self._answers:
            return
        readers = dict.fromkeys(reader for value in step.outputs for reader in value.readers)
        added = ledger.quote([step], REACH).added
        answer = should_fold(Fold(_copy(step), tuple(map(_copy, readers)), step.output_bytes, added))
        self._answers[step.output.name] = None if answer is None else bool(answer)

    def unmatched(self, *models: ModelProto) -> list[str]:
        """A warning for each listed name that is in none of these forms of the model, and was not met since."""
        if not self._any_listed:
            return []
        nodes = [node for model in models for node in scopes.nodes(model.graph)]
        labels = {label for node in nodes for label in (node.name, node.op_type, scopes.op_of(node))}
        known = labels | self._names_met | {name for node in nodes for name in node.output}
        lists = {"--never-fold": self._options.never_fold, "--always-fold": self._options.always_fold}
        return [
            f"{flag} {name!r} matches no op type or node"
            + ("; CHECK_N goes before the flag" if name.isdecimal() else nearest(name, labels))
            for flag, names in lists.items()
            for name in sorted(names - known)
        ]


def nearest(name: str, candidates: Iterable[str]) -> str:
    """The tail of a message about a misspelt name."""
    by_lower = {candidate.lower(): candidate for candidate in sorted(candidates)}
    close = difflib.get_close_matches(name.lower(), by_lower, n=3, cutoff=0.5)
    close = close or [lower for lower in by_lower if name.lower() in lower][:3]
    return f"; the nearest are {', '.join(repr(by_lower[lower]) for lower in close)}" if close else ""


def _copy(step: Step) -> NodeProto:
    return NodeProto.FromString(step.node.SerializeToString())
