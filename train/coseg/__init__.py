"""The trainer of the networks that the presets `fast`, `default` and `best` add to DINOv2."""
