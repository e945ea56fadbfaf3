"""Fuzz each of onnxsim's default passes with its pattern and near misses of it. Run `python -m scripts.fuzz`."""

from scripts.fuzz.corpus import Graph, graph_of, graphs
from scripts.fuzz.judging import TOOLS, Outcome, Verdict, default_passes, fires, judge
from scripts.fuzz.table import GENERATORS, NEVER_FIRE

__all__ = [
    "GENERATORS",
    "NEVER_FIRE",
    "TOOLS",
    "Graph",
    "Outcome",
    "Verdict",
    "default_passes",
    "fires",
    "graph_of",
    "graphs",
    "judge",
]
