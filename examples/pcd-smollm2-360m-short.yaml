# The settings of pcd-smollm2-135m.yaml on a larger subject, untuned: a small budget, and three of the tasks.
#   unweave pcd run --config examples/pcd-smollm2-360m-short.yaml --output_dir runs/pcd-smollm2-360m
subject: HuggingFaceTB/SmolLM2-360M-Instruct
read_layer: 6
num_concepts: 6144
k: 16
sample_tokens: 8000
encoder_lr_scale: 0.1
torch_compile: false
eval_windows: 16

stages:
  pretrain:
    encoder_warmup_tokens: 20000
    context_rows: 8000
    max_steps: 0
  recall:
    window_share: 0
    tasks: {hint: 3, hidden_attribute: 6, stated_attribute: 1}
    max_steps: 240
    question_split: test
    eval_groups: [hidden/held_out]
    probe_rows: 0
