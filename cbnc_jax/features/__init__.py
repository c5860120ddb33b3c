"""From photos to patch features, in fixed-shape batches on every local device."""
