# SegSwap's first stage: the cross-image transformer on MoCo-v2 features of COCO pairs.
# python -m train.segswap --config segswap_stage1 --data train2017
# It has run for a few steps only, on random weights. docs/matching.md says which data and weights it needs.
# The paper reports 81.9 mAP on Brueghel.
masks: instances_train2017.json
pairs: {adain: adain, styles: Brueghel/Image}
features: {backbone: moco_v2_800ep_pretrain.pth.tar, size: 480}
steps: 891000  # 99 epochs of 9,000, as in the official script.
loop: {drop_at: [0.505], drop: 0.05, save_every: 9000}
