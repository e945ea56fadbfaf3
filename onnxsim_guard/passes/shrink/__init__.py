"""Rebuilding stored constants from the patterns in them."""
