"""The generators. Each draws a pass's pattern, or a near miss, on a Sketch, and returns the names of its results."""
