"""The steps that follow simplification, which onnxsim carries out on our result with its folding off."""

import contextlib
import io
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from onnx import ModelProto

from onnxsim_guard import logs
from onnxsim_guard.cli.onnxsim_flags import Request
from onnxsim_guard.driver.job import Job
from onnxsim_guard.errors import GuardError, WorkError, explained
from onnxsim_guard.gate.verdicts import Evidence
from onnxsim_guard.passes.engine.commits import Overhaul, commit
from onnxsim_guard.passes.engine.context import Context
from onnxsim_guard.passes.engine.manager import FunctionPass, Pass, PassResult, Sequence
from onnxsim_guard.storage.reading import read
from onnxsim_guard.storage.writing import save_scratch
from onnxsim_guard.upstream import internals
from onnxsim_guard.verify import contract
from onnxsim_guard.workers.calls import run_native

_IDLE = [
    "--skip-constant-folding",
    "--skip-shape-inference",
    "--mutable-initializer",
    "--no-certify",
    "--skip-optimization",
]
_BEFORE_FLOAT16 = ("dynamic_quantize", "ternary_quantize", "weight_only_quantize")
_ROUTINE_LINES = ("Simplifying...", "Finish!", "Your model contains")


@dataclass
class FollowUp:
    request: Request
    lines: list[str] = field(default_factory=list)
    failure: str | None = None

    def as_pass(self, job: Job) -> Pass:
        """In onnxsim's order, with our own conversion to float16 in the place of onnxsim's."""

        def hand_on(flags: dict[str, Any]) -> list[Pass]:
            return [FunctionPass("hand_on", partial(self._hand_on, job.scratch, flags), None)] if flags else []

        flags = self.request.handed_on
        if not self.request.options.fp16_quantize:
            return Sequence(*hand_on(flags))
        earlier = {name: value for name, value in flags.items() if name.startswith(_BEFORE_FLOAT16)}
        later = {name: value for name, value in flags.items() if name not in earlier}
        return Sequence(*hand_on(earlier), job.float16_pass(), *hand_on(later))

    def _hand_on(self, scratch: Path, given: dict[str, Any], context: Context) -> PassResult:
        """Quantize or emit. onnxsim writes into a scratch folder, so OUTPUT is still replaced in one step."""
        output = self.request.output
        assert output is not None
        logs.progress.info("handing the result on to onnxsim")
        folder = Path(tempfile.mkdtemp(dir=scratch))
        source, target = (
            save_scratch(context.model, context.weights, folder.with_suffix(".onnx")),
            folder / f"{output.stem}.onnx",
        )
        flags = internals.argument_parser().parse_args([str(source), str(target), *_IDLE])
        vars(flags).update(given)
        try:
            work = partial(_captured, partial(internals.run_command, flags))
            status, printed = run_native("onnxsim", work, may_fork=not context.options.providers)
        except WorkError as error:
            status, printed = 1, str(error)
        printed = printed.replace(str(folder), str(output.parent))
        self.lines += [line for line in printed.splitlines() if line.strip() and not line.startswith(_ROUTINE_LINES)]
        if status:
            self.failure = (
                f"a step after simplification failed: {self.lines.pop() if self.lines else 'no reason given'}"
            )
        if not target.exists():
            raise GuardError(f"{self.failure}; drop its flag, or correct it")
        result, graph = read(target, context.weights).model, context.model.graph
        contract.require_valid(context.model, result, "quantizing")
        retyped = contract.renamed_or_retyped(
            "value", [*graph.input, *graph.output], [*result.graph.input, *result.graph.output]
        )
        commit(context, Overhaul(result, redeclared=bool(retyped)), Evidence.WAIVED)
        for path in folder.iterdir():
            if path.name not in (target.name, f"{target.name}.data"):
                _move_beside(path, output)
        return PassResult(modified=True)

    def show_changes(self, before: ModelProto, after: ModelProto) -> None:
        if self.request.graph_diff:
            self.lines += _captured(lambda: internals.print_graph_diff(before, after))[1].splitlines()
        profile = self.request.options.profile
        if self.request.node_reduction_plot is not None and profile:
            try:
                picture = internals.plot_node_reduction(profile, self.request.node_reduction_plot or None)
                self.lines.append(f"Wrote the node reduction plot to {picture}")
            except (RuntimeError, OSError) as error:
                self.lines.append(f"No node reduction plot: {error}")


def _captured(work: Callable[[], Any]) -> tuple[Any, str]:
    with contextlib.redirect_stdout(io.StringIO()) as text:
        return work(), text.getvalue()


def _move_beside(path: Path, output: Path) -> None:
    with explained(f"write {output.with_name(path.name)}", "check the folder's free space and permissions"):
        if path.is_dir():
            shutil.copytree(path, output.with_name(path.name), dirs_exist_ok=True)
        else:
            shutil.move(path, output.with_name(path.name))
