"""Accelerator, optimizers and schedules, for a loop that the script runs."""
