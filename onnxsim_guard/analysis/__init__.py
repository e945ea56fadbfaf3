"""Each value's type, shape and content. Nothing here edits a model."""
