"""What we use of onnxsim that is not its documented API. A test fails when one of these moves."""

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NoReturn

from onnxsim_guard.options.switches import ONNXSIM_BATCHED_GEMM
from onnxsim_guard.upstream.loading import module, package


def optional_passes() -> list[str]:
    return list(module("onnxsim_cpp2py_export")._list_other_optimizers())


def default_passes() -> list[str]:
    optional_passes()  # This call is what registers onnxsim's own additions to the defaults.
    return [*module("onnxsim_cpp2py_export")._list_optimizers(), ONNXSIM_BATCHED_GEMM]


def validate_providers(providers: Sequence[Any] | None) -> None:
    module("backend").validate_providers(providers)


@contextmanager
def vetting_folds(vet: Callable[[bytes, list[bytes]], None], providers: Sequence[Any] | None) -> Iterator[None]:
    """Within this, `vet(model, inputs)` sees each fold before onnxsim makes it, and raises to stop it."""

    onnx_simplifier = module("onnx_simplifier")

    class Executor(onnx_simplifier.PyModelExecutor):  # type: ignore[misc, name-defined]
        def Run(self, model: bytes, inputs: list[bytes]) -> Any:  # noqa: N802
            vet(model, inputs)
            return super().Run(model, inputs)

    # The public way to set this is in `onnxsim.rpc`, which the Windows wheels lack.
    token = onnx_simplifier._executor_override.set(Executor(providers))
    try:
        yield
    finally:
        onnx_simplifier._executor_override.reset(token)


@contextmanager
def _replaced(owner: object, name: str, stand_in: object) -> Iterator[None]:
    """As unittest.mock does, without the 35 ms that it takes to import."""
    original = getattr(owner, name)
    setattr(owner, name, stand_in)
    try:
        yield
    finally:
        setattr(owner, name, original)


class _ParserBuiltError(Exception):
    pass


def argument_parser() -> argparse.ArgumentParser:
    """The parser of the onnxsim command, taken at the moment that it would be used."""

    def hand_over(parser: argparse.ArgumentParser) -> NoReturn:
        raise _ParserBuiltError(parser)

    try:
        with _replaced(argparse.ArgumentParser, "parse_args", hand_over):
            package().main()
    except _ParserBuiltError as built:
        return built.args[0]  # type: ignore[no-any-return]
    raise RuntimeError("onnxsim's command no longer parses its arguments with argparse")


def run_command(arguments: argparse.Namespace) -> int:
    """Run the onnxsim command on parsed arguments, without its slow closing table. Returns its status."""
    with (
        _replaced(argparse.ArgumentParser, "parse_args", lambda parser: arguments),
        _replaced(module("model_info"), "print_simplifying_info", lambda *models, **settings: None),
    ):
        try:
            package().main()
        except SystemExit as exit_:
            return int(bool(exit_.code))
        finally:
            sys.stdout.flush()
    return 0


def print_graph_diff(before: Any, after: Any) -> None:
    module("model_info").print_graph_diff(before, after)


def plot_node_reduction(profile: str, picture: str | None) -> str:
    return str(module("profile_plot").plot_node_reduction(profile, picture))


def certify(before: Any, after: Any, atol: float, rtol: float) -> tuple[str, str]:
    """The verdict of onnxsim's prover, and its detail."""
    tolerances = {"check_atol": atol, "check_rtol": rtol}
    return module("onnx_simplifier")._certify_result(before, after, tolerances, True)  # type: ignore[no-any-return]
