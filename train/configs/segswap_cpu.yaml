# The shipped `transformer` matcher: a small guided transformer on cached DINOv2 features.
# python -m train.segswap --config segswap_cpu --data PHOTOS [--masks MASKS]
# It goes beyond the paper. checkpoints/README.md says what it was trained on; its scores stand in docs/benchmarks.md.
pairs: {count: 3000, uses: 3, cache: true}
features: {size: 280}
network:
  layers: [self, cross, self]
  width: 96
  dropout: 0
  guided: true
loss: {negatives: 1, hide: 0, field_weight: 4}
steps: 1400
loop: {batch_size: 8, learning_rate: 1.5e-3, schedule: cosine, warm_up: 50, weight_decay: 0.05}
