"""Which nodes the user's next tool takes. It edits nothing."""
