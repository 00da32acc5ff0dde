# VPD with a fresh adversary: 20 ascent steps for each batch and token, and SPD's per-subcomponent gates.
# The loss weights are starting points for pythia-14m, not tuned values.
#   unweave vpd train --config examples/vpd-pgd.yaml --output_dir runs/vpd-pgd
subject: EleutherAI/pythia-14m
split_attention: false
num_subcomponents: neurons
init: random
gate: mlp

delta_weight: 1.0e+5
stochastic_weight: 0.5
subset_weight: 0.0
adversarial_weight: 0.5
importance_weight: 2.0e-4
frequency_weight: 1.0e-4
frequency_tokens: 0
p_start: 1.0
p_end: 1.0

adversary: pgd
adversary_scope: token
adversary_steps: 20
adversary_lr: 0.1
adversary_warmup: 0.0

# The paper has none of these.
kl_budget: null
size_weight: 0.0
repeat_share: 0.0
head_samples: 0
token_clip: 0.0
kl_knee: 0.0
muon: false
warmup_steps: 0

sequence_length: 128
lr_scheduler_type: cosine
learning_rate: 1.0e-3
max_grad_norm: 0.0
per_device_train_batch_size: 4
max_steps: 10000
