# The shipped patch heads and outline network; these are also the defaults. Their scores stand in docs/benchmarks.md.
# python -m train.coseg --config coseg --data DIR
# It takes some twenty minutes on two cores.
photos: [sketchy/photo, pacs/photo]
scenes: [bsds500/images]
per_class: 14
made: 500
head_steps: 1500
steps: 8000
