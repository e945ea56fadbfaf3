"""What each fold would cost, and which to hold. Nothing here edits a model."""
