"""Taking back all that was done to a model since a point."""

from copy import copy

from onnxsim_guard.ir import scopes
from onnxsim_guard.passes.engine import Context, Evidence, commit
from onnxsim_guard.passes.engine.commits import Overhaul


class Checkpoint:
    def __init__(self, context: Context) -> None:
        self._context, self._model = context, scopes.copy_of(context.model)
        self._state = _copies({"declined": context.declined, "budget": context.budget})
        self._findings = _copies(vars(context.findings))

    def restore(self) -> None:
        commit(self._context, Overhaul(self._model), Evidence.EXACT)
        vars(self._context).update(_copies(self._state))
        vars(self._context.findings).update(_copies(self._findings))


def _copies(fields: dict[str, object]) -> dict[str, object]:
    return {name: copy(field) for name, field in fields.items()}
