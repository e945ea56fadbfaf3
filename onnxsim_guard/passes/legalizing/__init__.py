"""The passes that rewrite what a target does not take: an opset, a tool, --without or --max-rank."""
