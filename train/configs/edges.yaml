# The shipped `learned` edge detector; these are also the defaults. Its score stands in docs/benchmarks.md.
# python -m train.edges --config edges --data BSDS500
# It takes ten minutes on one core.
splits: [train, val]
crop: 192
steps: 2500
loop: {batch_size: 8, learning_rate: 4.0e-3, schedule: cosine, warm_up: 50, weight_decay: 0.02}
