"""The engine, the preparing of a model, and a folder for each kind of pass."""
