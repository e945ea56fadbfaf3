"""One model from input to output: load, try, verify, save, report."""
