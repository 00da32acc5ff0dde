# The second stage, at a lower rate. It ends valid, and not robust, at an L0 under 500.
#   unweave vpd train --config examples/vpd-pythia-14m-sparser.yaml \
#     --checkpoint runs/vpd-pythia-14m-first --output_dir runs/vpd-pythia-14m
sample_tokens: 800000
per_device_train_batch_size: 16
max_steps: 900
learning_rate: 1.2e-3
target_l0: 485
calibration_tokens: 8192
shared_share: 0.3
size_weight: 0.004
importance_weight: 2.0e-3
p_start: 0.5
half: true
