"""Checking each rewrite on its own: find what a pass changed, run it before and after, and undo what is wrong."""
