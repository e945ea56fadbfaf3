"""Walking, reading, running and writing models."""
