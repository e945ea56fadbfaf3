"""Reports as one HTML page that needs no script and no other file."""

import html
from collections import Counter
from collections.abc import Sequence

from onnxsim_guard.cli import summary
from onnxsim_guard.cli.outcome import Outcome
from onnxsim_guard.cli.terminal import plain
from onnxsim_guard.report import Decision, Report, Snapshot
from onnxsim_guard.sizes import format_size

# Okabe and Ito's colours, which stay distinct under colour blindness, then a grey for the rest.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
_REST, _REST_COLOUR = "all else", "#999999"
_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif; }
body { max-width: 72rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.4rem; overflow-wrap: anywhere; } h2 { font-size: 1.1rem; margin-top: 2rem; }
.chart { display: grid; grid-template-columns: max-content 1fr max-content; gap: .5rem 1rem; align-items: center; }
.bar { display: flex; height: 1.8rem; min-width: 2px; } .bar span { height: 100%; }
.swatch { display: inline-block; width: .8rem; height: .8rem; margin-right: .4rem; }
table { border-collapse: collapse; margin-top: 1rem; }
th, td { text-align: left; vertical-align: top; padding: .3rem .9rem .3rem 0; border-bottom: 1px solid #8884; }
.number { text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums; }
code { overflow-wrap: anywhere; } .held { font-weight: 600; } .word { white-space: nowrap; }
.problem { border-left: 4px solid #d55e00; padding-left: .7rem; overflow-wrap: anywhere; }
"""


def render(outcomes: Sequence[Outcome]) -> str:
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
        f"<title>onnxsim-guard report</title><style>{_STYLE}</style></head>\n"
        f"<body>\n{''.join(map(_section, outcomes))}</body></html>\n"
    )


def _text(text: object) -> str:
    return html.escape(plain(str(text)))


def _section(outcome: Outcome) -> str:
    report = outcome.report
    problems = [outcome.error] if outcome.error else []
    problems += [*summary.problems(report), *report.warnings] if report else []
    parts = [f"<h1>{_text(outcome.input)}</h1>", *(f'<p class="problem">{_text(line)}</p>' for line in problems)]
    if report:
        lead = f"{report.before.nodes} nodes became {report.after.nodes}, of which {len(report.held)} held."
        notes = [lead, *(text for text, _ in summary.check_lines(report))]
        notes += ["This was a dry run: the figures are projected."] * report.dry_run
        parts += [f"<p>{_text(' '.join(notes))}</p>", "<h2>Where the bytes are</h2>", _picture(report)]
        parts += ["<h2>Decisions</h2>", _decisions(report.decisions)]
    return "<section>\n" + "\n".join(parts) + "\n</section>\n"


def _picture(report: Report) -> str:
    models = {"Before": report.before, "After": report.after, "Unguarded (projected)": report.unguarded}
    shares: Counter[str] = Counter()
    for snapshot in models.values():
        shares.update({op: 1_000_000 * size // max(snapshot.bytes, 1) for op, size in _readers(snapshot).items()})
    colours = dict(zip((op for op, _ in shares.most_common()), _COLOURS, strict=False))
    parts = {label: _split(snapshot, colours) for label, snapshot in models.items()}
    if any(sizes[_REST] for sizes in parts.values()):
        colours[_REST] = _REST_COLOUR
    longest = max(1, *(snapshot.bytes for snapshot in models.values()))

    chart = []
    for label, snapshot in models.items():
        segments = "".join(
            f'<span style="width:{100 * parts[label][op] / max(snapshot.bytes, 1):.3f}%;background:{colour}" '
            f'title="{_text(op)}: {format_size(parts[label][op])}"></span>'
            for op, colour in colours.items()
        )
        bar = f'<div><div class="bar" style="width:{100 * snapshot.bytes / longest:.3f}%">{segments}</div></div>'
        chart.append(f'<div>{label}</div>{bar}<div class="number">{format_size(snapshot.bytes)}</div>')
    legend = [
        f'<tr><td><span class="swatch" style="background:{colour}"></span>{_text(op)}</td>'
        + "".join(f'<td class="number">{format_size(sizes[op])}</td>' for sizes in parts.values())
        + "</tr>"
        for op, colour in colours.items()
    ]
    head = "<tr><th>Tensors read by</th>" + "".join(f'<th class="number">{label}</th>' for label in models) + "</tr>"
    return f'<div class="chart">{"".join(chart)}</div>\n<table>{head}{"".join(legend)}</table>'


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


def _decisions(decisions: Sequence[Decision]) -> str:
    if not decisions:
        return "<p>No decision moved a noticeable number of bytes, and no constant node is left.</p>"
    rows = [
        f'<tr><td class="{decision.action}">{decision.action}</td><td><code>{_text(decision.node)}</code></td>'
        f"<td>{_text(decision.op_type)}</td>"
        f'<td class="number">{"unknown" if decision.bytes is None else format_size(decision.bytes)}</td>'
        f'<td class="word">{decision.reason}</td><td>{_text(decision.detail)}</td>'
        f"<td><code>{_text(decision.remedy)}</code></td></tr>"
        for decision in summary.by_weight(decisions)
    ]
    columns = ("Action", "Name", "Op", "Bytes", "Reason", "Why", "To fold it")
    head = f"<tr>{''.join(f'<th>{column}</th>' for column in columns)}</tr>"
    return '<table class="decisions">' + "\n".join([head, *rows]) + "</table>"
