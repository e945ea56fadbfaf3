"""Symbolic shapes: sizes as expressions in the inputs' dimensions, and a rule for each op."""
