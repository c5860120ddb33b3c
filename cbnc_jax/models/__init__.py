"""Networks in Flax NNX, and the loading of their published weights."""
