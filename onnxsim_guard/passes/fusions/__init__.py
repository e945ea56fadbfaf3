"""Turning the formulas that exporters spell out into the standard ops of the model's opset."""
