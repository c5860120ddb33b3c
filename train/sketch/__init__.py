"""The sketch classifier's trainer."""
