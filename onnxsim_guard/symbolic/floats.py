"""Which sizes a float holds exactly.

float32 counts exactly up to 2**24. Only two things are assumed to stay below that: one axis of a tensor in the model,
and an image's height times its width.
"""

from collections.abc import Callable, Iterable, Sequence

from onnxsim_guard.symbolic import expressions as ex
from onnxsim_guard.symbolic.expressions import Expr, Size

EXACT_FLOATS = 2**24
_EXACT_DOUBLES = 2**53
_LONGEST_AXIS = 2**31 - 1
# Of the axes in the same symbols, a size is compared with so many.
_MOST_COMPARED = 16
_MOST_CHANNELS = 4
_SMALL_FACTOR = 64


class FloatLimits:
    def __init__(self, outer: "FloatLimits | None" = None) -> None:
        """What a body adds stays there, since its tensors may never exist."""
        self._outer = outer
        self._short: set[Size] = set()
        self._by_symbols: dict[frozenset[str], list[Expr]] = {}
        # The symbols of the height and the width of each input that is an image.
        self._images: set[tuple[frozenset[str], ...]] = outer._images if outer else set()
        self._sides: set[str] = outer._sides if outer else set()
        # The sizes that were not proved to fit, but are likely to.
        self.doubted: set[Expr] = outer.doubted if outer else set()

    def forget_tensors(self) -> None:
        self._short, self._by_symbols = set(), {}

    def note_input(self, shape: Sequence[object]) -> None:
        """An image has its channels before its height and width, or a few of them after."""
        is_channels_last = len(shape) == 4 and isinstance(shape[3], int) and shape[3] <= _MOST_CHANNELS
        if is_channels_last or (len(shape) == 4 and isinstance(shape[1], int)) or (len(shape) == 3 and shape[0] == 3):
            sides = [side.symbols for side in shape[-2 - is_channels_last :][:2] if isinstance(side, Expr)]
            if len(sides) == 2:
                self._images.add(tuple(sides))
                self._sides.update(*sides)

    def note_tensor(self, shape: Iterable[object]) -> None:
        before = None
        for size in shape:
            if isinstance(size, Expr):
                self._add(size)
                if before is not None and self._are_sides(before, size):
                    self._add(before * size)
            before = size if isinstance(size, Expr) else None

    def _are_sides(self, height: Expr, width: Expr) -> bool:
        is_small = height.weight * width.weight <= ex.WEIGHT_LIMIT**2 // 4
        return is_small and (height.symbols, width.symbols) in self._images

    def _add(self, size: Size) -> None:
        if isinstance(size, Expr) and size not in self._short:
            self._short.add(size)
            alike = self._by_symbols.setdefault(size.symbols, [])
            if len(alike) < _MOST_COMPARED:
                alike.append(size)

    def fits_float32(self, size: Expr, at_most: Callable[[Size, Size], bool]) -> bool:
        limits: list[Size] = [EXACT_FLOATS - 1, *map(ex.symbol, sorted(size.symbols))]
        scope: FloatLimits | None = self
        while scope:
            if size in scope._short or -size in scope._short:
                return True
            limits += scope._by_symbols.get(size.symbols, ())
            scope = scope._outer
        return all(any(at_most(signed, limit + 1) for limit in limits) for signed in (size, -size))

    def is_likely_to_fit(self, size: Expr) -> bool:
        """A hint: a few times an image's side is far below the bound."""
        is_modest = all(len(monomial) <= 1 and abs(factor) <= _SMALL_FACTOR for monomial, factor in size.terms)
        return is_modest and size.symbols <= self._sides


def fits_float64(size: Expr) -> bool:
    """Even with each free dimension as long as it can be."""
    largest = sum(abs(factor) * _LONGEST_AXIS ** len(monomial) for monomial, factor in size.terms)
    return largest * ex.WEIGHT_LIMIT <= _EXACT_DOUBLES and all(map(_is_linear, size.atoms))


def _is_linear(atom: ex.Atom) -> bool:
    """Whether it is no larger than a few free dimensions."""
    terms = [term for operand in atom.operands for term in ex.terms_of(operand)]
    return all(
        not monomial or (len(monomial) == 1 and abs(factor) == 1 and _is_linear(monomial[0]))
        for monomial, factor in terms
    )
