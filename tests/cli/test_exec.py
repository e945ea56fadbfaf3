"""--exec puts the guard in the place of another program's onnxsim."""

import os
import signal
import subprocess
import sys

import onnx
import pytest

from onnxsim_guard.cli import onnxsim_flags, shim
from tests.helpers import COMMAND, ops, spawn
from tests.platforms import posix_only

pytestmark = posix_only("shell scripts and signals, as --exec does")

OLD_FLAGS = """--enable-fuse-bn --skip-fuse-bn --skip-constant-folding --skip-shape-inference --dynamic-input-shape
    --enable-onnxruntime-optimization --include-subgraph --mutable-initializer --save-as-external-data
    --no-large-tensor 10MB --input-shape x:1,3 --test-input-shape x:1,3 --unused-output y
    --skip-optimizer fuse_pad_into_conv
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files, which must end up empty."""
    folder = tmp_path / "it's scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    yield folder
    assert list(folder.iterdir()) == []


def test_commands_onnxsim_is_the_guard_whatever_python_it_sets_up(bloating, tmp_path, scratch):
    (tmp_path / "onnxsim.py").write_text("raise SystemExit('the pinned onnxsim')")
    script = f'cd "{tmp_path}"; PYTHONHOME=/nowhere PYTHONPATH=. onnxsim in.onnx "o ut.onnx" 1 --no-large-tensor 10KB'

    ran = spawn("--always-fold", "Sub", "Tile", "--exec", "sh", "-c", script)

    assert ran.returncode == 0, ran.stderr
    assert ops(onnx.load(tmp_path / "o ut.onnx")) == ["Add"]


@pytest.mark.parametrize(
    "theirs", ["in out", f"in out 3 {OLD_FLAGS}", "--no-large-tensor 1KB -- in out", "in out --skip-optimization"]
)
def test_our_flags_go_with_those_of_onnxsim_0_4(theirs):
    argv = shim.with_flags(theirs.split(), ["--no-large-tensor", "2MB", "--never-fold", "Tile"])

    flags, request, _ = onnxsim_flags.parse(argv)

    assert (request.input.name, request.output.name) == ("in", "out")
    assert (flags.tensor_size_threshold, flags.never_fold) == ("2MB", ["Tile"])


def test_command_gets_its_own_arguments_input_and_environment(scratch):
    env = {name: value for name, value in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    script = 'cat; echo "$@" "${OPENBLAS_NUM_THREADS-unset}"; exit 7'

    ran = spawn("--exec", "sh", "-c", script, "sh", "--help", "--exec", "--", input="in\n", env=env)

    assert (ran.returncode, ran.stdout, ran.stderr) == (7, "in\n--help --exec -- unset\n", "")


@pytest.mark.parametrize(
    ("flags", "wanted"),
    [
        ("--max-size lots", "--max-size"),
        ("--always-fodl Tile", "--always-fold"),
        ("--enable-optimization no_such_pass", "no_such_pass"),
        ("in.onnx out.onnx", "only options go before --exec"),
        ("--shrink 3", "unrecognized argument '3'"),
    ],
)
def test_mistake_in_the_flags_is_refused_before_the_command_starts(flags, wanted, scratch):
    ran = spawn(*flags.split(), "--exec", "echo", "started")

    assert (ran.returncode, ran.stdout, ran.stderr.count("\n")) == (2, "", 1)
    assert wanted in ran.stderr


@pytest.mark.parametrize(("command", "wanted"), [([], "names no command"), (["no-such-tool"], "run 'no-such-tool'")])
def test_missing_command_gets_one_line(command, wanted, scratch):
    ran = spawn("--exec", *command)

    assert (ran.returncode, ran.stderr.count("\n")) == (2, 1)
    assert wanted in ran.stderr


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_signal_reaches_the_command_and_its_death_is_ours(name, scratch):
    number = signal.Signals[name]
    code = f"import signal, time; signal.signal({number}, signal.SIG_DFL); print(flush=True); time.sleep(60)"
    command = [*COMMAND, "--exec", sys.executable, "-c", code]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as process:
        process.stdout.readline()

        process.send_signal(number)

        assert process.wait(30) == -number


def test_ctrl_c_reaches_the_command_once(scratch):
    counter = """
import signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
print(flush=True)
signal.sigwait([signal.SIGINT])
sys.exit(12 if signal.sigtimedwait([signal.SIGINT], 0.5) else 11)"""
    in_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    keyboard, terminal = os.openpty()
    command = [sys.executable, "-c", in_terminal, *COMMAND, "--exec", sys.executable, "-c", counter]
    with subprocess.Popen(command, stdin=terminal) as process, open(keyboard, "r+b", buffering=0) as user:
        os.close(terminal)
        user.readline()

        user.write(b"\x03")

        assert process.wait(30) == 11
