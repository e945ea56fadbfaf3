"""The evidence that a replacement computes what it replaces. Nothing here edits a model."""
