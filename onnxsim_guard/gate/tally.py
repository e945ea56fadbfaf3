"""How the rewrites have fared at the gate."""

from collections.abc import Iterable
from dataclasses import dataclass

from onnxsim_guard.analysis.dataflow import Node
from onnxsim_guard.gate.verdicts import ILLEGAL, Evidence, Ruling
from onnxsim_guard.report import Rewrites, Undone


@dataclass
class Tally:
    exact: int = 0
    tested: int = 0
    undone: tuple[Undone, ...] = ()
    declined: tuple[Undone, ...] = ()

    def count(self, ruling: Ruling) -> Ruling:
        self.exact += ruling.evidence is Evidence.EXACT
        self.tested += ruling.evidence is Evidence.TESTED
        return ruling

    def decline(self, nodes: Iterable[Node], ruling: Ruling, author: str) -> None:
        if ruling is ILLEGAL:  # It never came to the gate.
            return
        entry = Undone(tuple(node.name for node in sorted(nodes, key=lambda node: node.order)), ruling.why, author)
        self.undone += (entry,) * ruling.is_wrong
        self.declined += (entry,) * (not ruling.is_wrong)

    def summary(self) -> Rewrites:
        checked = self.exact + self.tested + len(self.undone)
        return Rewrites(checked, 0, len(self.declined), self.undone, self.exact, self.declined)
