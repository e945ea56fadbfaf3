"""One edit of a model each."""
