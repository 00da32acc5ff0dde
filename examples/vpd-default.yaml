# What `unweave vpd train` does by default. docs/vpd.md gives the reason for each departure from the paper.
#   unweave vpd train --config examples/vpd-default.yaml --output_dir runs/vpd
subject: EleutherAI/pythia-14m
init: centred
gate: hybrid

adversarial_weight: 1.0
kl_knee: 2.0
importance_weight: 1.0e-3
frequency_weight: 3.0e-4
frequency_tokens: 8192
p_start: 2.0
p_end: 0.4

adversary: persistent
adversary_share: 0.5
adversary_steps: 0
adversary_lr: 0.08

muon: true
learning_rate: 2.0e-3
token_clip: 2.0
