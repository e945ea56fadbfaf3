"""The benchmark's results as Markdown and as a chart. Results are rows by model, and then by tool."""

import statistics
from typing import NamedTuple

from onnxsim_guard.sizes import MIB

PEERS = ["onnxsim", "onnxslim", "onnxscript"]


class Row(NamedTuple):
    size: int = 0
    nodes: int = 0
    blanks: int = 0
    seconds: float = 0
    peak: int = 0
    # Of the result, in onnxruntime.
    load: float = 0
    latency: float = 0
    same: str = ""
    # The seconds of a process that only imports onnx, onnxruntime and onnxsim.
    imports: float = 0
    failure: str = ""


# Each column's title, and how a figure is written.
COLUMNS = {
    "size": ("MB", lambda size: f"{size / 1e6:.{2 if size < 1e7 else 0}f}"),
    "nodes": ("Nodes", "{:,}".format),
    "blanks": ("Blank shapes", "{:,}".format),
    "seconds": ("Seconds", "{:.1f}".format),
    "peak": ("Peak MiB", lambda peak: f"{peak / MIB:.0f}"),
    "load": ("Load ms", lambda seconds: f"{seconds * 1000:.0f}"),
    "latency": ("Latency ms", lambda seconds: f"{seconds * 1000:.{1 if seconds < 0.1 else 0}f}"),
}
# A peer wins with less than this share of the guard's figure. Timings in onnxruntime vary the most.
MARGINS = {"size": 0.95, "nodes": 1, "blanks": 1, "seconds": 1, "peak": 1, "load": 0.75, "latency": 0.75}


def cell(row, column):
    figure = getattr(row, column)
    return "fails" if row.failure else COLUMNS[column][1](figure) if figure or column == "blanks" else ""


def print_line(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_heading():
    print_line("Model", "Tool", *(title for title, _ in COLUMNS.values()), "Same outputs")
    print_line("---", "---", *["--:"] * len(COLUMNS), "---")


def print_rows(model, rows):
    for tool, row in rows.items():
        cells = (cell(row, column) for column in COLUMNS)
        print_line(f"**{model}**" if tool == "input" else "", tool, *cells, row.failure or row.same)


def sound_peers(rows):
    peers = {tool: row for tool, row in rows.items() if tool.partition(" ")[0] in PEERS}
    return {tool: row for tool, row in peers.items() if not row.failure and row.same != "does not run"}


def print_summary(results):
    if any(map(sound_peers, results.values())):
        print_beside_best(results)
        print_wins(results)
    print_ratios(results)


def print_beside_best(results):
    print("\nEach cell has the guard's figure, then the best peer's.\n")
    print_line("Model", "Input MB", "Input nodes", *(title for title, _ in COLUMNS.values()))
    print_line("---", *["--:"] * (len(COLUMNS) + 2))
    for model, rows in results.items():
        cells = [cell(rows["input"], "size"), cell(rows["input"], "nodes")]
        for column in COLUMNS:
            best = min(sound_peers(rows).values(), key=lambda row: getattr(row, column), default=Row(failure="all"))
            cells.append(f"{cell(rows['guard'], column)} / {cell(best, column)}".strip(" /"))
        print_line(model, *cells)


def print_wins(results):
    print("\nWhere a peer wins:\n")
    for column, (title, _) in COLUMNS.items():
        for model, rows in results.items():
            bar = getattr(rows["guard"], column) * MARGINS[column]
            if wins := [
                f"{t} {cell(row, column)}" for t, row in sound_peers(rows).items() if getattr(row, column) < bar
            ]:
                print(f"- {title}, {model}: guard {cell(rows['guard'], column)}, {', '.join(wins)}")


def print_ratios(results):
    def print_ratio(label, ratios):
        if ratios:
            print(f"- {label}: geometric mean {statistics.geometric_mean(ratios):.2f}, highest {max(ratios):.2f}")

    print("\nThe guard's share:\n")
    finished = [rows for rows in results.values() if not rows["guard"].failure]
    print_ratio("Seconds, of the imports alone", [rows["guard"].seconds / rows["guard"].imports for rows in finished])
    for tool in list(finished[0])[2:] if finished else ():
        pairs = [(rows["guard"], rows[tool]) for rows in finished if not rows[tool].failure]
        for column in ("seconds", "peak", "load", "latency"):
            figures = [(getattr(ours, column), getattr(theirs, column)) for ours, theirs in pairs]
            print_ratio(
                f"{COLUMNS[column][0]}, of {tool}", [ours / theirs for ours, theirs in figures if ours and theirs]
            )


def draw_chart(results, path):
    from matplotlib import pyplot

    pyplot.rcParams.update({"svg.fonttype": "none", "font.family": "sans-serif"})
    colours = {"guard": "#0072b2", "onnxsim": "#d55e00", "onnxslim": "#e69f00", "onnxscript": "#999999"}
    panels = {
        "size": ("Result, MB", 1e6),
        "nodes": ("Nodes", 1),
        "seconds": ("Time, s", 1),
        "peak": ("Peak memory, MiB", MIB),
    }
    figure, axes = pyplot.subplots(
        1, len(panels), sharey=True, figsize=(11, 1 + len(results) / 2.4), layout="constrained"
    )
    for panel, (column, (title, unit)) in zip(axes, panels.items(), strict=True):
        for offset, (tool, colour) in enumerate(colours.items()):
            lengths = [0 if rows[tool].failure else getattr(rows[tool], column) / unit for rows in results.values()]
            panel.barh([place + (offset - 1.5) / 5 for place in range(len(results))], lengths, 0.2, color=colour)
        panel.set_title(title)
        panel.spines[["top", "right"]].set_visible(False)
    axes[0].set_yticks(range(len(results)), list(results))
    axes[0].invert_yaxis()
    figure.legend(axes[0].containers, colours, loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})
