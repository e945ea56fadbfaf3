"""Fuzz onnxsim's default passes, under plain onnxsim and under the guard. Exits 1 if the guard gives a wrong model."""

import argparse
import sys
from collections import Counter, defaultdict

from scripts.fuzz.corpus import graph_of, graphs
from scripts.fuzz.judging import TOOLS, Outcome, fires, judge
from scripts.fuzz.table import BY_PASS, GENERATORS, NEVER_FIRE


def parse_arguments():
    parser = argparse.ArgumentParser("python -m scripts.fuzz", description=__doc__)
    parser.add_argument("--count", type=int, default=5000, metavar="N", help="how many graphs (default: 5000)")
    parser.add_argument("--seed", type=int, default=0, help="which series of graphs (default: 0)")
    parser.add_argument("--only", nargs="+", choices=GENERATORS, metavar="NAME", help="use only these generators")
    parser.add_argument("--tool", choices=[*TOOLS, "both"], default="both")
    parser.add_argument("--show", type=int, metavar="SEED", help="print the graph with this seed, and stop")
    parser.add_argument("--extreme", action="store_true", help="also try tiny, huge and non-finite inputs")
    return parser.parse_args()


def tally(graph, tools):
    """What the graph adds to its pass's row. Faults are printed as they are found."""
    counts = Counter(graphs=1, fired=int(graph.pass_name in BY_PASS and fires(graph)))
    counts["runtime crashes"] = graph.runtime_crashes
    for tool in tools:
        verdict = judge(graph, tool)
        counts[f"{tool} {verdict.outcome.value}"] += 1
        counts[f"{tool} skipped steps"] += bool(verdict.skipped_steps)
        if verdict.outcome is not Outcome.RIGHT:
            detail = " ".join(verdict.detail.split())[:300]
            print(f"{tool} {verdict.outcome.value}: seed {graph.seed}, {graph.pass_name}: {detail}", flush=True)
    return counts


def print_table(rows, tools):
    columns = ["graphs", "fired", *(f"{tool} {outcome}" for tool in tools for outcome in ("wrong", "failed"))]
    if "guard" in tools:
        columns.append("guard skipped steps")
    width = max(map(len, GENERATORS))
    print("\n" + "pass".ljust(width), *columns, sep="  ")
    for name, counts in rows.items():
        print(name.ljust(width), *(str(counts[column]).rjust(len(column)) for column in columns), sep="  ")


def main():
    arguments = parse_arguments()
    if arguments.show is not None:
        print(graph_of(arguments.show).text)
        return 0
    tools = list(TOOLS) if arguments.tool == "both" else [arguments.tool]
    rows = defaultdict(Counter)
    for graph in graphs(arguments.count, arguments.seed, arguments.only, arguments.extreme):
        rows[graph.pass_name].update(tally(graph, tools))

    total = sum(rows.values(), Counter())
    print_table({**dict(sorted(rows.items())), "total": total}, tools)
    print(f"\nonnxruntime crashed or hung on {total['runtime crashes']} more graphs, which do not count.")
    for name, counts in sorted(rows.items()):
        if name in BY_PASS and not counts["fired"]:
            print(f"{name} never fired: {NEVER_FIRE.get(name, 'try more graphs, or mend its generator')}")
    return 1 if total["guard wrong"] else 0


if __name__ == "__main__":
    sys.exit(main())
