# CBNC on Sketchy with ResNet-18. The paper reports 50.0 top-1 and 77.1 top-5.
# python -m train.sketch --config sketchy_resnet18 --data IM4SKETCH
# It has run for a few steps only, on random weights. docs/sketches.md says which data and weights it needs.
photos: [Sketchy/original_classes_real_train_train.csv]
validation: [Sketchy/original_classes_real_train_val.csv]
sketches: [Sketchy/original_classes_sketches_test.csv]
segment: {preset: paper}
edges:
  detectors: [bdcn, hed, forests]
  bdcn: bdcn_pretrained_on_bsds500.pth
  hed: network-bsds500.pytorch
  forests: model.yml.gz
loop: {drop_at: [0.33333, 0.66667], save_every: 1000}
