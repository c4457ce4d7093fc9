"""Opens files, and reads their documents: one Reader for each format, which gives them in Blocks."""
