"""transformers and tiktoken, sped up in place."""
