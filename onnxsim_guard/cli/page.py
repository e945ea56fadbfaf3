"""Reports as one HTML page that needs no script and no other file."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from onnxsim_guard.cli import inspection, phrases, summary, target_lines
from onnxsim_guard.cli.outcome import Outcome
from onnxsim_guard.cli.terminal import plain
from onnxsim_guard.report import Report, Snapshot
from onnxsim_guard.sizes import format_size

# Okabe and Ito's colours, which stay distinct under colour blindness, then a grey for the rest.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_REST, _REST_COLOUR = "all else", "#999999"


class _Bar(NamedTuple):
    label: str
    bytes: int
    parts: dict[str, int]


class _Picture(NamedTuple):
    bars: list[_Bar]
    colours: dict[str, str]
    longest: int


def render(outcomes: Sequence[Outcome]) -> str:
    import jinja2  # It takes 55 ms, which only a run that writes a page pays.

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        finalize=lambda value: plain(str(value)),
        trim_blocks=True,
    )
    return environment.get_template("page.html").render(
        sections=map(_section, outcomes),
        no_decisions=summary.NO_DECISIONS,
        size=format_size,
        origin=phrases.origin,
        kind_of=inspection.kind_of,
        type_of=summary.type_of,
        percent=lambda part, whole: f"{100 * part / max(whole, 1):.3f}%",
    )


def _section(outcome: Outcome) -> dict[str, object]:
    report, problems = outcome.report, [outcome.error] if outcome.error else []
    if found := outcome.inspection:
        notes = [*inspection.facts(found), *inspection.advice(found), *inspection.legality(found)]
        return {"input": inspection.heading(found), "notes": notes, "found": found, "parts": inspection.parts(found)}
    if report is None:
        return {"input": outcome.input, "problems": problems}
    notes = [f"{report.before.nodes} nodes became {report.after.nodes}, of which {len(report.held)} held."]
    notes += (
        text
        for text, _ in (
            *target_lines.batch_lines(report),
            *target_lines.retyping_lines(report),
            *summary.debug_info_lines(report),
        )
    )
    notes += (text for text, _ in (*target_lines.fit_lines(report), *summary.check_lines(report, is_explained=True)))
    notes += (text for text, _ in summary.float16_lines(report))
    if report.dry_run:
        notes.append("This was a dry run: the figures are projected.")
    return {
        "input": outcome.input,
        "problems": [*problems, *summary.problems(report), *report.warnings],
        "notes": notes,
        "cut": report.cut,
        "undone": report.rewrites.undone,
        "picture": _picture(report),
        "decisions": phrases.by_weight(report.decisions),
    }


def _picture(report: Report) -> _Picture:
    models = {"Before": report.before, "After": report.after, "Unguarded (projected)": report.unguarded}
    shares: Counter[str] = Counter()
    for snapshot in models.values():
        shares.update({op: 1_000_000 * size // max(snapshot.bytes, 1) for op, size in _readers(snapshot).items()})
    colours = dict(zip((op for op, _ in shares.most_common()), _COLOURS, strict=False))
    bars = [_Bar(label, snapshot.bytes, _split(snapshot, colours)) for label, snapshot in models.items()]
    if any(bar.parts[_REST] for bar in bars):
        colours[_REST] = _REST_COLOUR
    return _Picture(bars, colours, max(bar.bytes for bar in bars))


def _readers(snapshot: Snapshot) -> Counter[str]:
    """A MatMul that was fused into a Gemm reads the same weight, so the two share a colour."""
    sizes: Counter[str] = Counter()
    for op, size in snapshot.bytes_by_reader.items():
        sizes["MatMul, Gemm" if op in ("MatMul", "Gemm") else op] += size
    return sizes


def _split(snapshot: Snapshot, named: dict[str, str]) -> dict[str, int]:
    readers = _readers(snapshot)
    sizes = {op: readers[op] for op in named}
    return sizes | {_REST: max(snapshot.bytes - sum(sizes.values()), 0)}
