# PACS, photo to sketch, cut down for a CPU: ResNet-18 on masked rBTEs, at 128 px for 12 epochs.
# python -m train.sketch --config pacs_cpu --data DIR, where DIR holds photo/<class>/ and sketch/<class>/
# Its score and time stand in docs/benchmarks.md.
sample:
  crop_to_object: true
network: {size: 128}
epochs: 12
least_steps: 200
loop: {batch_size: 32, learning_rate: 3.0e-4, schedule: cosine, warm_up: 10}
