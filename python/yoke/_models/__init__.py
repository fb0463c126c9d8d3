"""Models: their configs, their weights, and running them."""
