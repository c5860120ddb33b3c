"""Ranks a database for a query, and finds a query's box in it."""
