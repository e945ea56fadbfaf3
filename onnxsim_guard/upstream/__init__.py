"""All about onnxsim: what it gets to see, its quirks, and its private names. Nothing else imports it."""
