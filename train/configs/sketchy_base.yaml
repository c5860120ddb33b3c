# The one to start from, and the shipped one: a discriminant on frozen DINOv2-base, of rBTEs, cut-outs and photos.
# python -m train.sketch --config sketchy_base --data DIR, where DIR holds class folders, or photo/ and sketch/
# It goes beyond the paper. Its score and time on 2,547 Sketchy photos stand in docs/benchmarks.md.
segment: {preset: fast}
edges:
  detectors: [learned, learned, learned]
  size: 256
sample:
  inputs: [rbte, cutout, photo]
  crop_to_object: true
network:
  backbone: facebook/dinov2-with-registers-base
  size: 168
  style: pen
frozen_views: 3
head: discriminant
