# `sketchy_base` at half the size and without plain photos, for large sets on a CPU.
# python -m train.sketch --config sketchy_quick --data DIR, where DIR holds class folders, or photo/ and sketch/
# It goes beyond the paper. Its score and time on 2,547 Sketchy photos stand in docs/benchmarks.md.
segment: {preset: fast}
edges:
  detectors: [learned, learned, learned]
  size: 160
sample:
  inputs: [rbte, cutout]
  crop_to_object: true
network:
  backbone: facebook/dinov2-with-registers-base
  size: 84
  style: pen
frozen_views: 2
head: discriminant
