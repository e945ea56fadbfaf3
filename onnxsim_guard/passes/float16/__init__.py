"""--fp16-quantize: what must stay float32, and the conversion of the rest."""
