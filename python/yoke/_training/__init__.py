"""Trainer, around the built-in loop."""
