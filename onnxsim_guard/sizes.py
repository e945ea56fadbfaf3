"""Byte counts as people type and read them. Units are powers of 1024, as in onnxsim."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real

from onnxsim_guard.errors import GuardError

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
PROTOBUF_LIMIT = 2 * GIB - 1

_NUMBER = r"((?:\d{1,20}\.?\d{0,20}|\.\d{1,20})(?:e\+?\d{1,2})?)"
_SIZE = re.compile(rf"{_NUMBER}\s*(?:([kmgt])i?)?(?:b|bytes?)?", re.IGNORECASE)
_PERCENTAGE = re.compile(rf"{_NUMBER}\s*%")


@dataclass(frozen=True)
class Growth:
    """How much a model may grow: the larger of a share of its size and a number of bytes."""

    share: float = 0.0
    floor: int = 0

    def of(self, size: int) -> int:
        return max(int(size * self.share), self.floor)


def parse_size(size: str | float) -> int:
    if isinstance(size, Real) and not isinstance(size, bool) and 0 <= float(size) < math.inf:
        return int(size)
    match = _SIZE.fullmatch(size.strip()) if isinstance(size, str) else None
    if not match:
        raise GuardError(f"{size!r} is not a size; write it like 1048576, 512KB, 1M or 1.5GiB")
    power = " kmgt".index((match[2] or " ").lower())
    return int(Fraction(match[1]) * (1 << 10 * power))


def parse_growth(growth: str | float) -> Growth:
    if re.fullmatch(r"0?\.\d+", str(growth)) and float(growth):
        raise GuardError(f"{growth} is less than a byte; for a share, write '{float(growth) * 100:g}%'")
    if isinstance(growth, str) and (match := _PERCENTAGE.fullmatch(growth.strip())):
        return Growth(share=float(match[1]) / 100)
    try:
        return Growth(floor=parse_size(growth))
    except GuardError:
        raise GuardError(f"{growth!r} is not a size or a percentage; write it like 5MB or 10%") from None


def format_size(size: int) -> str:
    """Three significant digits, without trailing zeros."""
    if abs(size) < KIB:
        return f"{size} B"
    power = min((abs(size).bit_length() - 1) // 10, 6)
    value = size / (1 << 10 * power)
    digits = f"{value:.3g}" if abs(value) < 999 else f"{value:.0f}"
    return f"{digits} {' KMGTPE'[power]}iB"
