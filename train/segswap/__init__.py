"""The matcher's trainer."""
