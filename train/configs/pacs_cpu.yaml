# PACS, photo to sketch, cut down for a CPU: ResNet-18 on bent rBTEs and cut-outs, at 160 px for 10 epochs.
# python -m train.sketch --config pacs_cpu --data DIR, where DIR holds photo/<class>/ and sketch/<class>/
# It goes beyond the paper. Its score stands in docs/benchmarks.md.
segment: {preset: fast}
edges:
  detectors: [learned, learned, learned]
  size: 256
sample:
  inputs: [rbte, cutout, rbte]
  crop_to_object: true
  rbte:
    geometry: {rotation: 10, bend: 0.025}
network: {size: 160, style: ink}
epochs: 10
least_steps: 200
loop: {batch_size: 32, learning_rate: 2.0e-4, schedule: cosine, warm_up: 10}
