# The shipped decomposition: as sturdy as it gets at an L0 just under 500. It is valid, and not robust.
#   unweave vpd train --config examples/vpd-pythia-14m.yaml --output_dir runs/vpd-pythia-14m
subject: EleutherAI/pythia-14m
sample_tokens: 800000
per_device_train_batch_size: 16
max_steps: 6000
learning_rate: 3.0e-3
target_l0: 480
shared_share: 0.5
size_weight: 0.01
half: true
