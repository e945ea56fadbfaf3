"""The decorator for rules that serve only a lower opset."""

from collections.abc import Callable, Collection

from onnxsim_guard.passes.engine import Rewritten, Rule, rule
from onnxsim_guard.passes.opsets.versions import target_of


def below(opset: int, pattern: str | Collection[str]) -> Callable[[Callable[..., Rewritten]], Rule]:
    """A rule for a setting that came with this opset. It keeps the op, so it is no use to a target that lacks that."""
    return rule(pattern, since_opset=opset, wanted=lambda options: (target_of(options) or opset) < opset)
