# The shipped `transformer` matcher: a small guided transformer on cached DINOv2 features.
# python -m train.segswap --config segswap_cpu --data PHOTOS [--masks MASKS]
# It goes beyond the paper. checkpoints/README.md says what it was trained on; its scores stand in docs/benchmarks.md.
pairs: {count: 3000, uses: 3, cache: true}
features: {size: 280}
network:
  layers: [self, cross, self]
  width: 64
  dropout: 0
  guided: true
loss: {terms: [mask, field, overlap], field_weight: 0.3, negatives: 1, hide: 0}
steps: 1500
loop: {batch_size: 8, learning_rate: 2.0e-3, schedule: cosine, warm_up: 50, weight_decay: 0.05}
