"""Exact, fast BPE token ids, from text files to training batches."""
