"""Finds the vocabulary that a path, a name, a Hub id or another library's tokenizer stands for."""
