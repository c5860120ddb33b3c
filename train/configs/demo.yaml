# Every stage on made-up data: coloured shapes as photos, and wobbly outlines as sketches.
# python -m train.sketch --config demo
# It takes under two minutes. Its score shows that the stages work, and nothing about real sketches.
demo: true
segment: {preset: fast}
edges: {size: 192}
network: {size: 96}
epochs: 20
loop: {batch_size: 16, learning_rate: 3.0e-4, schedule: cosine, save_every: 40}
