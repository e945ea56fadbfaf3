"""What the user is told of a float16 result: CHECK_N measures its error, and holds it to no tolerance."""

from dataclasses import replace

from onnxsim_guard.analysis.runtime import RunError
from onnxsim_guard.errors import CrashError, WorkError
from onnxsim_guard.passes.context import Context
from onnxsim_guard.report import Check, Verdict
from onnxsim_guard.verify.compare import Comparer

# A share of an output's largest value. Rounding alone stays well below it.
_NOTABLE_ERROR = 2e-2


def measure_error(context: Context, comparer: Comparer, check: Check) -> Check:
    """`check` is that of the float32 result. It fails after all if the float16 one does not run, or overflows."""
    findings = context.findings
    assert findings.float16
    try:
        errors = comparer.errors(context)
    except (RunError, WorkError) as error:
        return replace(check, verdict=Verdict.DIFFERENT, detail=f"in float16, the model does not run ({error})")
    except CrashError as error:
        return replace(check, verdict=Verdict.UNCHECKED, detail=f"in float16, {error}")
    findings.float16 = replace(findings.float16, errors=errors)
    for entry in errors:
        if not entry.is_finite:
            detail = f"in float16, output {entry.output!r} has NaN or infinity where the input model has a number"
            return replace(check, verdict=Verdict.DIFFERENT, detail=detail)
    findings.warnings += [f"in float16, output {e.output!r} has another shape" for e in errors if not e.has_same_shape]
    if (worst := findings.float16.worst) and worst.share > _NOTABLE_ERROR:
        findings.warnings.append(
            f"in float16, output {worst.output!r} is off by {worst.share:.0%} of its largest value; "
            "try it on your own data before you rely on it"
        )
    return replace(check, detail=f"{check.detail}, before the conversion to float16")
