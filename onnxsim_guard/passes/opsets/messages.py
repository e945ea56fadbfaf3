"""What the user is told of a conversion: why there is no way, what was not run, and which sizes must not be 0."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from onnxsim_guard.analysis.symbols import Symbols
from onnxsim_guard.errors import GuardError
from onnxsim_guard.symbolic.expressions import Size, from_atom, is_plainly_nonnegative, terms_of


class OpsetError(GuardError):
    """The model cannot be taken to the target opset."""


class Obstacle(NamedTuple):
    op: str
    node: str
    why: str
    # With these sizes fixed, it would be none.
    symbols: set[str]


def refusal(obstacles: Sequence[Obstacle], target: int, nearest: int, symbols: Symbols) -> OpsetError:
    way_out = f"The {'lowest' if target < nearest else 'highest'} opset that works is {nearest}"
    curable = [obstacle for obstacle in obstacles if obstacle.symbols and obstacle.symbols <= {*symbols.free}]
    if curable:
        names = sorted({symbols.namesakes.get(name, name) for obstacle in curable for name in obstacle.symbols})
        ops = " and ".join(dict.fromkeys(obstacle.op for obstacle in curable))
        flag = f"--set-dim for {', '.join(names)}" if symbols.are_named(names) else "--overwrite-input-shape"
        way_out += f"; {flag} would open a way for {ops}"
    return OpsetError(f"the model cannot be converted to opset {target}. In the way: {_causes(obstacles)}. {way_out}")


def warning_of_obstacles(obstacles: Sequence[Obstacle], target: int) -> str:
    return f"the model cannot be converted to opset {target}, as --for would have it. In the way: {_causes(obstacles)}"


def _causes(obstacles: Sequence[Obstacle]) -> str:
    by_op: dict[str, list[Obstacle]] = {}
    for obstacle in obstacles:
        by_op.setdefault(obstacle.op, []).append(obstacle)
    return "; ".join(f"{len(found)} {op}, at {found[0].node!r}: {found[0].why}" for op, found in by_op.items())


def warning_of_unrun_nodes(nodes: Sequence[str], opset: int) -> list[str]:
    if not nodes:
        return []
    return [f"{len(nodes)} of the nodes could not be run, and rest on the standard at opset {opset} (first {nodes[0]})"]


def warning_of_empty_tensors(nonzero: Mapping[Size, str], opset: int, symbols: Symbols) -> list[str]:
    """A product is told by its factors. A sum is left out if one of its terms is told."""
    told: dict[Size, None] = {}
    for size in nonzero:
        terms = terms_of(size)
        told |= dict.fromkeys(map(from_atom, terms[0][0]) if len(terms) == 1 else [size])

    def follows(size: Size) -> bool:
        if len(terms := terms_of(size)) == 1 or not is_plainly_nonnegative(size):
            return False
        return any(all(from_atom(atom) in told for atom in atoms) for atoms, _ in terms)

    names = dict.fromkeys(_named(size, symbols) for size in told if not follows(size))
    if not names:
        return []
    cause = f"a Reshape takes a 0 for a size to copy (first at {next(iter(nonzero.values()))})"
    return [f"at opset {opset}, {' and '.join(names)} must not be 0: {cause}"]


def _named(size: Size, symbols: Symbols) -> str:
    name = symbols.namesakes.get(str(size), str(size))
    return "axis {1} of {0}".format(*symbols.made_up[name]) if name in symbols.made_up else name
