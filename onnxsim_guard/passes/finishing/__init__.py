"""The last passes: notes for the report, and the model as the user gets it."""
