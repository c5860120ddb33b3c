# A linear head that is trained on frozen DINOv2 features of masked rBTEs, cut-outs and photos.
# python -m train.sketch --config sketchy_cpu --data DIR, where DIR holds photo/<class>/ and sketch/<class>/
# It goes beyond the paper. Its score and time on 2,547 Sketchy photos stand in docs/benchmarks.md.
edges:
  detectors: [learned, learned, learned]
sample:
  inputs: [rbte, photo, rbte, cutout, rbte, rbte]
  crop_to_object: true
network:
  backbone: facebook/dinov2-with-registers-small
  style: ink
frozen_views: 6
epochs: 12
least_steps: 500
loop: {batch_size: 128, learning_rate: 5.0e-4, schedule: cosine, save_every: 1000}
