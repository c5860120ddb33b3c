# The one to start from: `sketchy_base` at a smaller size and without plain photos, for a third of the arithmetic.
# python -m train.sketch --config sketchy_quick --data DIR, where DIR holds class folders, or photo/ and sketch/
# It goes beyond the paper. Its score and time on 2,547 Sketchy photos stand in docs/benchmarks.md.
segment: {preset: fast}
edges:
  detectors: [learned, learned, learned]
  size: 256
sample:
  inputs: [rbte, cutout]
  crop_to_object: true
network:
  backbone: facebook/dinov2-with-registers-base
  size: 112
  style: pen
frozen_views: 2
head: discriminant
