# The shipped decomposition, sized for one CPU core. The subject writes all of its own text.
#   unweave vpd train --config examples/vpd-pythia-14m.yaml --output_dir runs/vpd-pythia-14m
subject: EleutherAI/pythia-14m
sample_tokens: 800000
per_device_train_batch_size: 16
max_steps: 4000
target_l0: 470
importance_weight: 7.0e-4
calibration_tokens: 8192
shared_share: 0.4
size_weight: 0.005
half: true
