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


class Verdict(NamedTuple):
    """A change with no evidence is declined: it is wrong, or it could not be run."""

    evidence: Evidence | None
    why: str = ""
    is_wrong: bool = False


EXACT, TESTED = Verdict(Evidence.EXACT), Verdict(Evidence.TESTED)


def wrong(why: str) -> Verdict:
    return Verdict(None, why, is_wrong=True)


def untested(why: str) -> Verdict:
    return Verdict(None, why)
