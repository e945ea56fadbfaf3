"""Removing the detours that exporters leave behind."""
