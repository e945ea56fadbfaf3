"""From the user's model to one that the passes can work on: cut, pinned, repaired, and with unique names."""
