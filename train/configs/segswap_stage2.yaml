# SegSwap's second stage: the first stage's matcher, trained on with hard negatives.
# python -m train.segswap --config segswap_stage2 --data train2017
# It has run for a few steps only, on random weights. The paper reports 84.4 mAP on Brueghel.
masks: instances_train2017.json
pairs: {adain: adain, styles: Brueghel/Image}
start_from: runs/segswap_stage1
mining: {pool: 500}
steps: 4900  # 49 rounds of at most 100.
loop: {learning_rate: 1.0e-5, warm_up: 0}
