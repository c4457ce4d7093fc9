"""A tokenizer as plain data: its model, its steps and patterns, its stored form and its fingerprint."""
