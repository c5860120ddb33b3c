"""The edge detector's trainer."""
