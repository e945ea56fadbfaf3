"""The only code that compares a result with its input."""
