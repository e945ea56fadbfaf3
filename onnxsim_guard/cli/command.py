"""The command: parse, do the work, show it, and choose the exit status."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from onnxsim_guard.cli import arguments, inspection, page, status, summary, terminal
from onnxsim_guard.cli.outcome import Outcome
from onnxsim_guard.cli.phrases import Line
from onnxsim_guard.cli.status import Status
from onnxsim_guard.errors import GuardError
from onnxsim_guard.report import FORMAT_VERSION, Report, Verdict
from onnxsim_guard.storage.links import STANDARD_OUTPUT, real
from onnxsim_guard.storage.staging import check_writable, replace_file

if TYPE_CHECKING:
    from onnxsim_guard.cli.onnxsim_flags import Request


def run(argv: list[str]) -> Status:
    terminal.prepare_streams()
    try:
        arguments.check_early(argv)
        return _run(argv)
    except SystemExit as exit_:  # How argparse ends after --help.
        if exit_.code:
            raise
        terminal.flush()
        return Status.OK
    except Exception as error:
        code, message = status.of_error(error)
        terminal.error(message)
        return code


def _run(argv: list[str]) -> Status:
    # These import onnx, which --help must not wait for.
    from onnxsim_guard.cli import onnxsim_flags

    with onnxsim_flags.parsing(argv) as parsed:
        from onnxsim_guard.cli import folder, task

        flags, request, warnings = parsed()
    for warning in warnings:
        terminal.warning(warning)
    if flags.compare:
        return _compare(request, flags)
    is_folder = request.input.is_dir()
    requests = folder.requests_in(request, dry_run=flags.dry_run or flags.inspect) if is_folder else [request]
    for path in flags.report or ():
        _check_report_path(path, requests)

    outcomes = []
    with (
        terminal.leaving_stdout_to([request.output, *(flags.report or ())]),
        terminal.showing_logs(progress=not flags.quiet and not is_folder, verbose=flags.verbose),
    ):
        finished: Iterable[Outcome] = (
            folder.perform_all(requests, jobs=flags.jobs, dry_run=flags.dry_run, progress=not flags.quiet)
            if is_folder
            else [task.perform(request, dry_run=flags.dry_run)]
        )
        for outcome in finished:
            _show(outcome, flags, is_folder)
            outcomes.append(outcome)
    if is_folder and not flags.quiet:
        good = sum(outcome.status is Status.OK for outcome in outcomes)
        verb = "Inspected" if flags.inspect else "Projected" if flags.dry_run else "Simplified"
        terminal.say(f"{verb} {good} of {len(outcomes)} models without a problem.", "bold")
    if is_folder or outcomes[0].findings:
        for path in flags.report or ():
            replace_file(
                path, _report_text(path, sorted(outcomes, key=lambda outcome: outcome.input), is_folder).encode()
            )
    return status.worst(outcome.status for outcome in outcomes)


def _compare(request: Request, flags: argparse.Namespace) -> Status:
    from onnxsim_guard.driver.comparison import compare_models

    with terminal.showing_logs(progress=not flags.quiet, verbose=flags.verbose):
        found = compare_models(request.input, flags.compare, request.options)
    for warning in found.warnings:
        terminal.warning(warning)
    for text, style in () if flags.quiet and found.ok else summary.comparison_lines(found):
        terminal.say(text, style)
    return Status.OK if found.ok else Status.FAILED


def _check_report_path(path: Path, requests: Sequence[Request]) -> None:
    if path == STANDARD_OUTPUT and any(request.output == path for request in requests):
        raise GuardError("OUTPUT and --report are both standard output; name a file for one of them")
    models = (model for request in requests for model in (request.input, request.output) if model)
    if path != STANDARD_OUTPUT and real(path) in map(real, models):
        raise GuardError(f"--report {path} would overwrite a model; choose another name")
    check_writable(path)


def _show(outcome: Outcome, flags: argparse.Namespace, is_folder: bool) -> None:
    report = outcome.report
    prefix = f"{outcome.input}: " if is_folder else ""
    problems = [outcome.error] if outcome.error else []
    if outcome.inspection and not flags.quiet:
        for text, style in inspection.lines(outcome.inspection):
            terminal.say(text, style)
    if report:
        for text, style in _lines(outcome.lines, report, flags, is_folder):
            terminal.say(text, style)
        warnings = list(report.warnings)
        if report.check.verdict is Verdict.UNCHECKED and not report.fails_check and (flags.quiet or is_folder):
            warnings.append(f"could not be checked: {report.check.detail}")
        for warning in warnings:
            terminal.warning(prefix + warning)
        problems += summary.problems(report)
    for problem in problems:
        terminal.error(problem if outcome.names_input else prefix + problem)


def _lines(said: Sequence[str], report: Report, flags: argparse.Namespace, is_folder: bool) -> Iterator[Line]:
    """`said` comes from the steps that follow simplification."""
    has_summary = not flags.quiet and not is_folder
    explains = flags.explain or (flags.dry_run and has_summary)
    if not flags.quiet:
        yield from ((line, "") for line in said)
    if is_folder and not flags.quiet:
        yield summary.one_line(report), ""
    if explains:
        yield from summary.explanation(report)
    if explains and has_summary:
        yield "", ""
    if has_summary:
        yield from summary.summary(report, is_explained=explains)


def _report_text(path: Path, outcomes: Sequence[Outcome], is_folder: bool) -> str:
    if path != STANDARD_OUTPUT and path.suffix.lower() != ".json":
        return page.render(outcomes)
    reports = [outcome.findings.to_dict() for outcome in outcomes if outcome.findings]
    failures = [{"input": outcome.input, "error": outcome.error} for outcome in outcomes if outcome.error]
    document = {"version": FORMAT_VERSION, "models": reports, "failures": failures} if is_folder else reports[0]
    return json.dumps(document, indent=2) + "\n"
