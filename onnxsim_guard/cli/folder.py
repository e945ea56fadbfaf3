"""Simplifying every model in a folder, each in a process of its own so that none can stop the others."""

import multiprocessing
from collections.abc import Iterator
from dataclasses import replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from onnxsim_guard.cli import terminal
from onnxsim_guard.cli.onnxsim_flags import Request
from onnxsim_guard.cli.outcome import Outcome
from onnxsim_guard.cli.status import Status, of_error
from onnxsim_guard.cli.task import perform
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.isolation import CAN_FORK, describe_death, die_with_parent
from onnxsim_guard.model import formats

_BAR_WIDTH = 24


def requests_in(request: Request, *, dry_run: bool) -> list[Request]:
    """One request for each model at any depth, to the same place under the output folder."""
    folder, output = request.input, None if dry_run else request.output
    if output and output.exists() and not output.is_dir():
        raise GuardError(f"{folder} is a folder and {output} is not; give a folder as OUTPUT")
    paths = sorted(path for path in folder.rglob("*") if formats.looks_like_model(path) and not path.is_dir())
    paths = [path for path in paths if not any(part.startswith(".") for part in path.relative_to(folder).parts)]
    results = request.output.resolve() if request.output else folder.resolve()
    if not folder.resolve().is_relative_to(results):  # Earlier results inside INPUT are not inputs.
        paths = [path for path in paths if not path.parent.resolve().is_relative_to(results)]
    if not paths:
        raise GuardError(f"{folder} holds no ONNX model; check the path")
    if output:
        _make_folder(output)
    return [replace(request, input=path, output=output and output / path.relative_to(folder)) for path in paths]


def perform_all(requests: list[Request], *, jobs: int, dry_run: bool, progress: bool) -> Iterator[Outcome]:
    """Outcomes in the order in which they finish."""
    context: Any = multiprocessing.get_context("fork" if CAN_FORK else "spawn")
    waiting = requests[::-1]
    running: dict[Any, tuple[BaseProcess, Request]] = {}
    try:
        for done in range(len(requests)):
            while waiting and len(running) < jobs:
                receiver, sender = context.Pipe(duplex=False)
                request = waiting.pop()
                process = context.Process(target=_work, args=(request, dry_run, sender))
                process.start()
                sender.close()
                running[receiver] = process, request
            if progress:
                bar = ("#" * (_BAR_WIDTH * done // len(requests))).ljust(_BAR_WIDTH, "-")
                names = ", ".join(request.input.name for _, request in running.values())
                terminal.show_status(f"[{bar}] {done}/{len(requests)} {names}")
            finished = wait(list(running))[0]
            yield _collect(finished, *running.pop(finished))
    finally:
        for process, _ in running.values():
            process.terminate()
            process.join()
        terminal.show_status("")


def _make_folder(path: Path) -> None:
    with explained(f"create {path}", "choose another place"):
        path.mkdir(parents=True, exist_ok=True)


def _work(request: Request, dry_run: bool, sender: Connection) -> None:
    die_with_parent()
    try:
        if request.output:
            _make_folder(request.output.parent)
        sender.send(perform(request, dry_run=dry_run))
    except GuardError as error:
        sender.send(Outcome(str(request.input), *of_error(error)))
    except KeyboardInterrupt:
        pass  # The parent says so, once.


def _collect(receiver: Any, process: BaseProcess, request: Request) -> Outcome:
    try:
        with receiver:
            outcome: Outcome | None = receiver.recv()
    except EOFError:
        outcome = None
    process.join()
    return outcome or Outcome(str(request.input), Status.CRASHED, describe_death("the run", process.exitcode or 0))
