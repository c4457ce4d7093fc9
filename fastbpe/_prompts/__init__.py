"""Reuse of ids: prompts that are kept after filtering, and prompts that continue earlier ones."""
