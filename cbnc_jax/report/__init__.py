"""Pictures and HTML pages, from plain records."""
