# The losses, adversary and optimiser of Bushnaq et al. 2026, "Interpreting Language Model Parameters".
# The subject, the gate and the budget are scaled down. The paper decomposes its own 4-layer model with
# gate_width 2048, gate_layers 8, gate_heads 16, and 400,000 steps of 64 x 512 tokens.
#   unweave vpd train --config examples/vpd-paper.yaml --output_dir runs/vpd-paper
subject: EleutherAI/pythia-14m
split_attention: false
num_subcomponents: neurons
init: random
delta_warmup_steps: 400
gate: transformer
gate_width: 512
gate_layers: 4
gate_causal: false

delta_weight: 1.0e+7
subset_weight: 0.5
adversarial_weight: 0.5
importance_weight: 2.0e-4
frequency_weight: 1.0e-4
frequency_tokens: 0
p_start: 2.0
p_end: 0.4

adversary: persistent
adversary_scope: token
adversary_share: 1.0
adversary_steps: 2
adversary_lr: 0.01
adversary_warmup: 0.025
adversary_beta1: 0.5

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
learning_rate: 5.0e-5
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs: {min_lr_rate: 0.1}
max_grad_norm: 0.01
clip_gate: false
per_device_train_batch_size: 64
max_steps: 20000
sample_tokens: 8000000
