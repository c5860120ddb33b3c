"""Copies: details that two images share stroke for stroke, at any angle and size, found on the host."""
