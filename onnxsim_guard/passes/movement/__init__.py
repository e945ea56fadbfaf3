"""Rules for the nodes that only move data."""
