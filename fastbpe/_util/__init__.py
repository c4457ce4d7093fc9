"""Small helpers that several packages share: errors, checks, progress and threads."""
