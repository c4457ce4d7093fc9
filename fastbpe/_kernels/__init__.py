"""The encoder's stages, free of Python objects, compiled once per instruction set."""
