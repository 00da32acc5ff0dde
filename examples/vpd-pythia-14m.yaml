# The first of the shipped decomposition's two stages: as sparse as a KL of 0.4 allows.
#   unweave vpd train --config examples/vpd-pythia-14m.yaml --output_dir runs/vpd-pythia-14m-first
subject: EleutherAI/pythia-14m
sample_tokens: 800000
per_device_train_batch_size: 16
max_steps: 4200
max_grad_norm: 1.0
kl_budget: 0.4
attack_budget: null
calibration_tokens: 8192
shared_share: 0.3
size_weight: 0.004
half: true
