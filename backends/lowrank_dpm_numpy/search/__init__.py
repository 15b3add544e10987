"""The exhaustive search, and what the cascades share with it."""
