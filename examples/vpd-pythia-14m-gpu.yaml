# A longer run than the shipped decomposition's, with a harder adversary. It takes about 4 minutes on an H200.
#   unweave vpd train --config examples/vpd-pythia-14m-gpu.yaml --output_dir runs/vpd-pythia-14m
subject: EleutherAI/pythia-14m
sample_tokens: 8000000
per_device_train_batch_size: 128
max_steps: 6500
target_l0: 250
importance_weight: 7.0e-4
calibration_tokens: 8192
gate_width: 256
gate_layers: 2
shared_share: 0.4
size_weight: 0.005
adversary_steps: 2
adversary_lr: 0.05
adversary_beta1: 0.5
kl_knee: 0
half: true
