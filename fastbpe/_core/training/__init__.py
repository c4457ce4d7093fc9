"""Compiled parts of training: counting words, and choosing merges."""
