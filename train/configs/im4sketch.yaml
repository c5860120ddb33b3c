# CBNC on Im4Sketch. The paper reports 13.3 top-1 with the full softmax, and 17.6 with the subset.
# python -m train.sketch --config im4sketch --data IM4SKETCH
# It has run for a few steps only, on random weights. docs/sketches.md says which data and weights it needs.
photos:
  - ImageNet/im4sketch_classes_train.csv
  - DomainNet/im4sketch_classes_real_train.csv
  - Sketchy/im4sketch_classes_real_train_train.csv
validation: [ImageNet/im4sketch_classes_val.csv]
sketches:
  - DomainNet/im4sketch_classes_quickdraw_test.csv
  - Sketchy/im4sketch_classes_sketches_test.csv
  - TU-Berlin/im4sketch_classes_sketches.csv
  - PACS/im4sketch_classes_sketch.csv
segment: {preset: paper}
network: {backbone: timm/resnet101.tv_in1k}
edges:
  detectors: [bdcn, hed, forests]
  bdcn: bdcn_pretrained_on_bsds500.pth
  hed: network-bsds500.pytorch
  forests: model.yml.gz
loop: {drop_at: [0.33333, 0.66667], save_every: 1000}
