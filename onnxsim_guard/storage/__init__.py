"""Reading and writing models, with their weights left in files."""
