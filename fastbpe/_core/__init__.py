"""Compiled modules for the baseline CPU: they own memory, talk to Python and pick a kernel."""
