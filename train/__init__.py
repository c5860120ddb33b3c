"""Trainers, on one loop: `python -m train.sketch`, `train.edges` and `train.segswap`."""
