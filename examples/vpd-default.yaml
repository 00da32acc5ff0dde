# What `unweave vpd train` does by default: the paper's losses and adversary, from an exact start, with Muon.
#   unweave vpd train --config examples/vpd-default.yaml --output_dir runs/vpd
subject: EleutherAI/pythia-14m
init: exact
gate: transformer

delta_weight: 1.0e+7
subset_weight: 0.5
adversarial_weight: 0.5
importance_weight: 1.0e-3
frequency_weight: 5.0e-4
p_start: 2.0
p_end: 0.4

adversary: persistent
muon: true
learning_rate: 1.5e-3
