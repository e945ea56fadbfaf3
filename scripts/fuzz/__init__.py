"""Fuzz onnxsim's default passes with near misses of their patterns, and exact arithmetic."""

from scripts.fuzz.corpus import Graph, graph_of, graphs
from scripts.fuzz.judging import TOOLS, Outcome, Verdict, default_passes, fires, judge
from scripts.fuzz.table import BY_PASS, GENERATORS, NEVER_FIRE

__all__ = [
    "BY_PASS",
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
