"""--batch: from a model for one sample to one for many. Each value gets an axis that carries the batch."""
