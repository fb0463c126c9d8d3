"""Gives a run that the engine cannot do to the real library, in the script's own objects."""
