"""The pass protocol, its manager, and one edit of a model in each other file."""
