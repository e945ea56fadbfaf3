"""Rewrites for a next tool that would store a large constant: forms that need only a small one."""
