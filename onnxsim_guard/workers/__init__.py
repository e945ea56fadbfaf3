"""Running native code in another process, so that its crashes and its chatter do not reach the caller."""
