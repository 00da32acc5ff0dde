# The pretraining run of Huang et al., "Predictive Concept Decoders" (arXiv 2512.15712), with the paper's settings.
# NOT RUN by this project. The subject is gated: accept its licence, then `hf auth login`.
#   unweave pcd pretrain --config examples/pcd-paper-llama-3.1-8b.yaml --output_dir runs/pcd-llama-8b
# For a 24 GB card, add:
#   --load_in_4bit --activation_checkpointing --per_device_train_batch_size 32 --gradient_accumulation_steps 4
subject: meta-llama/Llama-3.1-8B-Instruct
dataset: HuggingFaceFW/fineweb
dataset_config: sample-10BT

read_layer: 15
write_layer: 0
num_concepts: 32768
k: 16
context_concepts: 0
template_tokens: none
normalize: false
lora_rank: 16
lora_alpha: 32
lora_dropout: 0.05

encoder_warmup_tokens: 0
encoder_lr_scale: 1.0
revival_weight: 1.0e-4
revival_k: 500
dead_after_tokens: 1000000
per_device_train_batch_size: 128
max_steps: 35157  # 72M middle tokens
learning_rate: 1.0e-4
warmup_steps: 0
weight_decay: 0.01
