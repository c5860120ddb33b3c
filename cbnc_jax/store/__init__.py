"""Output folders that lose nothing: a journal, a cache, locks and atomic writes."""
