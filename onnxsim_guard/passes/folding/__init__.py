"""The passes on constants: narrow, hold or fold, and merge."""
