"""SegSwap: the same detail in two images. Pair synthesis, matchers, retrieval and discovery."""
