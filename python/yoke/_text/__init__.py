"""Tokenizers and collators."""
