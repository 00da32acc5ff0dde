# The shipped PCD's stages with larger batches, for one GPU: 11 minutes on an H200. Its accuracy is not measured.
#   unweave pcd run --config examples/pcd-smollm2-135m-gpu.yaml --output_dir runs/pcd-smollm2-135m
subject: HuggingFaceTB/SmolLM2-135M-Instruct
read_layer: 6
num_concepts: 8192
context_concepts: 3072
k: 16
sample_tokens: 1000000
encoder_lr_scale: 0.1
torch_compile: false
static_step: false
per_device_train_batch_size: 256
per_device_eval_batch_size: 128
dataloader_num_workers: 1

stages:
  pretrain:
    encoder_warmup_tokens: 500000
    context_rows: 100000
    max_steps: 60
  recall:
    window_share: 0
    max_steps: 1200
    eval_rows: 50
    probe_rows: 0
  finetune:
    window_share: 0.25
    tasks: {hint: 2, hidden_attribute: 8, goal: 1, stated_attribute: 1, topic: 0.3, negation: 0.6, other_person: 0.6,
      correction: 0.6, ruled_out: 0.5, two_facts: 0.8, earlier_turn: 1, implied: 0.3, absent: 1.5, yes_or_no: 0.5}
    max_steps: 100
    learning_rate: 1.5e-4
    half: true
    eval_questions: bank
    question_split: test
    eval_rows: 100
    eval_windows: 64
    probe_rows: 4608
