# What `unweave vpd train` does by default. docs/vpd.md gives the reason for each departure from the paper.
#   unweave vpd train --config examples/vpd-default.yaml --output_dir runs/vpd
subject: EleutherAI/pythia-14m
init: local
gate: guided
gate_causal: true

kl_budget: 0.35
attack_budget: 1.0

adversarial_weight: 1.0
size_weight: 0.005
importance_weight: 1.0e-3
p_start: 1.0
p_end: 0.5
kl_knee: 3.0

adversary: persistent
adversary_share: 0.625
gated_share: 0.2
adversary_lr: 0.1

repeat_share: 0.25
head_samples: 3072
muon: true
learning_rate: 4.0e-3
token_clip: 3.0
