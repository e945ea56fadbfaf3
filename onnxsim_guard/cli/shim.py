"""`--exec`: running another program, with an `onnxsim` first on its PATH that is the guard."""

import os
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path

from onnxsim_guard.cli import arguments
from onnxsim_guard.cli.terminal import PROGRAM
from onnxsim_guard.errors import GuardError, explained
from onnxsim_guard.storage.staging import check_writable
from onnxsim_guard.workers.calls import run_job

FLAG = "--exec"
_USAGE = f"usage: {PROGRAM} [options] {FLAG} COMMAND..."
# What the command may set for a Python of its own, and would mislead ours.
_PYTHON_SETTINGS = """PYTHONHOME PYTHONPATH PYTHONPLATLIBDIR PYTHONUSERBASE PYTHONNOUSERSITE PYTHONEXECUTABLE
    __PYVENV_LAUNCHER__ PYTHONINSPECT PYTHONOPTIMIZE PYTHONWARNINGS""".split()
_RELAYED = "SIGHUP SIGINT SIGQUIT SIGTERM SIGUSR1 SIGUSR2".split()


def split(argv: list[str]) -> tuple[list[str], list[str] | None]:
    """Our arguments, and the command if there is one."""
    if FLAG not in _before_dashes(argv):
        return argv, None
    position = argv.index(FLAG)
    return argv[:position], argv[position + 1 :]


def with_flags(argv: list[str], flags: list[str]) -> list[str]:
    """Ours go last, where they beat the caller's, and where a list cannot swallow INPUT and OUTPUT."""
    head = _before_dashes(argv)
    return [*head, *flags, *argv[len(head) :]]


def run(flags: list[str], command: list[str], environment: Mapping[str, str]) -> int:
    """The command's exit code, negative for a signal."""
    if os.name != "posix":
        raise GuardError(f"{FLAG} needs Linux or macOS; simplify the model first, and turn off the other tool's step")
    command = command[1:] if command[:1] == ["--"] else command
    if not command:
        raise GuardError(f"{FLAG} names no command; {_USAGE}")
    if flags:
        run_job(partial(_check_flags, flags))
    with explained("make a scratch folder", "free some space, or set TMPDIR"):
        scratch = tempfile.TemporaryDirectory(prefix="onnxsim-guard-", ignore_cleanup_errors=True)
    with scratch as folder:
        _write_shim(Path(folder, "onnxsim"), flags)
        return _wait_for(command, {**environment, "PATH": os.pathsep.join([folder, *os.get_exec_path(environment)])})


def _before_dashes(argv: list[str]) -> list[str]:
    return argv[: argv.index("--")] if "--" in argv else argv


def _check_flags(flags: list[str]) -> None:
    """Now, because callers of onnxsim tend to hide its errors and go on with the model as it was."""
    if not flags[0].startswith("-") or "--" in flags:
        raise GuardError(f"only options go before {FLAG}, since COMMAND names the models; {_USAGE}")
    argv = ["INPUT", "OUTPUT", "0", *flags]
    arguments.check_early(argv)
    from onnxsim_guard.cli import onnxsim_flags
    from onnxsim_guard.upstream import simplifier

    try:
        parsed, request, _ = onnxsim_flags.parse(argv)
    except SystemExit:
        raise GuardError(f"a flag that only prints a list does not go with {FLAG}; drop one of them") from None
    simplifier.check_options(request.options)
    for path in parsed.report or ():
        check_writable(path)


def _write_shim(path: Path, flags: list[str]) -> None:
    ours = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    code = f"from onnxsim_guard.cli.supervisor import main; main({flags!a})"
    lines = [
        "#!/bin/sh",
        *(f"export {name}={shlex.quote(ours[name])}" if name in ours else f"unset {name}" for name in _PYTHON_SETTINGS),
        f'exec {shlex.join([sys.executable, "-P", "-c", code])} "$@"\n',
    ]
    with explained(f"write {path}", "free some space, or set TMPDIR"):
        path.write_bytes(os.fsencode("\n".join(lines)))
        path.chmod(0o700)
    # Either way the search would pass over it, and find the real onnxsim.
    if os.pathsep in str(path) or not os.access(path, os.X_OK):
        raise GuardError(f"no program can be run from {path.parent.parent}; set TMPDIR to another folder")


def _wait_for(command: list[str], environment: Mapping[str, str]) -> int:
    with explained(f"run {command[0]!r}", f"check the name after {FLAG}"):
        process = subprocess.Popen(command, env=environment, close_fds=False)

    def relay(number: int, frame: object) -> None:
        if number not in (signal.SIGINT, signal.SIGQUIT) or not _has_the_keyboard():
            process.send_signal(number)

    for name in _RELAYED:
        signal.signal(signal.Signals[name], relay)
    return process.wait()


def _has_the_keyboard() -> bool:
    """Then the terminal has sent Ctrl-C to the command as well, and a second one would cut its clean-up short."""
    with suppress(OSError), open(os.ctermid(), "rb", buffering=0) as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
