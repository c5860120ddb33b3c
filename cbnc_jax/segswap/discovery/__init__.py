"""The details that a collection repeats."""
