"""One model's work, with every failure turned into an outcome."""

from onnxsim_guard.cli import status
from onnxsim_guard.cli.follow_up import FollowUp
from onnxsim_guard.cli.onnxsim_flags import Request
from onnxsim_guard.cli.outcome import Outcome
from onnxsim_guard.cli.status import Status
from onnxsim_guard.driver.inspection import inspect_model
from onnxsim_guard.driver.job import Job


def perform(request: Request, *, dry_run: bool) -> Outcome:
    name, follow_up = str(request.input), FollowUp(request)
    try:
        if request.inspects:
            return Outcome(name, Status.OK, inspection=inspect_model(request.input, request.options))
        with Job(request.input, request.options, None if dry_run else request.output) as job:
            if dry_run:
                report = job.plan()
            else:
                context, report = job.run(follow_up.as_pass(job) if request.handed_on else None)
                report = job.save(context, report)
                follow_up.show_changes(job.source.model, context.model)
    except Exception as error:
        return Outcome.of_error(name, error)
    code = Status.FAILED if follow_up.failure else status.of_report(report)
    return Outcome(name, code, follow_up.failure, report, tuple(follow_up.lines))
