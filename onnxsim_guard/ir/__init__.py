"""Graphs, types and names: walking them, and building new nodes."""
