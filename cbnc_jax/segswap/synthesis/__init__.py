"""Training pairs, made by pasting segments of one photo into another."""
