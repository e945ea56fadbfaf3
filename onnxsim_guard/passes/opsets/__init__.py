"""--target-opset. Rules first rewrite what the target cannot say, and adapters then respell the rest, all at once."""
