"""Processes, ranks, and which rows each gets."""
