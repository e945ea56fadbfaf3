"""Simplifying every model in a folder, each in a process of its own so that none can stop the others."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

from onnxsim_guard.cli import terminal
from onnxsim_guard.cli.onnxsim_flags import Request
from onnxsim_guard.cli.outcome import Outcome
from onnxsim_guard.cli.task import perform
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.storage import claims, formats, staging
from onnxsim_guard.storage.links import real
from onnxsim_guard.upstream import simplifier
from onnxsim_guard.workers.calls import Callback, RemoteCall, dismiss_standby, first_to_speak


def requests_in(request: Request, *, dry_run: bool) -> list[Request]:
    """One request for each model at any depth, to the same place under the output folder."""
    folder, output = request.input, None if dry_run else request.output
    if output and output.exists() and not output.is_dir():
        raise GuardError(f"{folder} is a folder and {output} is not; give a folder as OUTPUT")
    paths = sorted(path for path in folder.rglob("*") if formats.looks_like_model(path) and not path.is_dir())
    paths = [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]
    results = real(request.output) if request.output else folder.resolve()
    if not folder.resolve().is_relative_to(results):  # Earlier results inside INPUT are not inputs.
        paths = [path for path in paths if not path.parent.resolve().is_relative_to(results)]
    if not paths:
        raise GuardError(f"{folder} holds no ONNX model; check the path")
    if output:
        _make_folder(output)
    return [replace(request, input=path, output=output and output / path.relative_to(folder)) for path in paths]


def perform_all(requests: list[Request], *, jobs: int, dry_run: bool, progress: bool) -> Iterator[Outcome]:
    """Outcomes in the order in which they finish."""
    dismiss_standby()
    simplifier.import_schemas(requests[0].options)
    waiting = requests[::-1]
    running: dict[RemoteCall[Outcome], Request] = {}
    # What the output folders hold is read once, here, and the workers ask.
    known = claims.Claims()
    work = partial(_work, Callback(known.users_of), Callback(staging.Leftovers().find))
    with ExitStack() as calls:
        calls.callback(terminal.show_status, "")
        for done in range(len(requests)):
            while waiting and len(running) < jobs:
                request = waiting.pop()
                running[calls.enter_context(RemoteCall(partial(work, request, dry_run), "the run", is_job=True))] = (
                    request
                )
            if progress:
                names = ", ".join(request.input.name for request in running.values())
                terminal.show_status(names, done, len(requests))
            while not (call := first_to_speak(list(running))).advance():
                pass
            request = running.pop(call)
            if request.output:
                known.reread(request.output)
            yield _outcome_of(call, request)


def _make_folder(path: Path) -> None:
    with explained(f"create {path}", "choose another place"):
        path.mkdir(parents=True, exist_ok=True)


def _work(users_of: claims.Lookup, find_staged: staging.Lookup, request: Request, dry_run: bool) -> Outcome:
    claims.shared_lookup.set(users_of)
    staging.shared_lookup.set(find_staged)
    if request.output:
        _make_folder(request.output.parent)
    return perform(request, dry_run=dry_run)


def _outcome_of(call: RemoteCall[Outcome], request: Request) -> Outcome:
    try:
        return call.result()
    except Exception as error:
        return Outcome.of_error(str(request.input), error)
