"""Chat messages to ids and loss masks, by a model's own template."""
