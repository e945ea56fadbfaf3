"""Removing the code that computes shapes, and the nodes that they show to do nothing. Each rewrite is proved."""
