"""The one runner, and what it runs on: devices, compiled programs and processes."""
