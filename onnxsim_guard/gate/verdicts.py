"""What the gate makes of a change."""

from enum import Enum, auto
from typing import NamedTuple


class Evidence(Enum):
    # A fold that was run, a proved size, or a structural identity.
    EXACT = auto()
    # Both sides ran, and gave the same values.
    TESTED = auto()
    # The user asked for the change, or for no check.
    WAIVED = auto()


class Ruling(NamedTuple):
    """A change with no evidence is declined: it is wrong, or it could not be run."""

    evidence: Evidence | None
    why: str = ""
    is_wrong: bool = False
    # The fault is in the types or the nodes, so no other values or lengths need be tried.
    is_final: bool = False


EXACT, TESTED = Ruling(Evidence.EXACT), Ruling(Evidence.TESTED)
ILLEGAL = Ruling(None, "the target does not take the new nodes")


def wrong(why: str, *, is_final: bool = False) -> Ruling:
    return Ruling(None, why, is_wrong=True, is_final=is_final)


def untested(why: str) -> Ruling:
    return Ruling(None, why)
