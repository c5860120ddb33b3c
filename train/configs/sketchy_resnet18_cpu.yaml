# The paper's comparison of masks with no masks, cut down for a CPU: ResNet-18 on rBTEs, at 128 px for 7 epochs.
# python -m train.sketch --config sketchy_resnet18_cpu --data DIR [--masks none] [--sample.inputs [photo]]
# Its scores on 2,547 Sketchy photos stand in docs/benchmarks.md.
network: {size: 128}
epochs: 7
least_steps: 200
loop: {batch_size: 32, learning_rate: 3.0e-4, schedule: cosine, warm_up: 10}
