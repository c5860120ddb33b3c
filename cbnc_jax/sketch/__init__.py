"""Edge detectors, rBTE, and the classifier that is trained on photos and reads sketches."""
