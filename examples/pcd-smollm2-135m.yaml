# Every stage of the shipped PCD, sized for one CPU core. The subject writes all of its own text.
#   unweave pcd run --config examples/pcd-smollm2-135m.yaml --output_dir runs/pcd-smollm2-135m
subject: HuggingFaceTB/SmolLM2-135M-Instruct
read_layer: 6
num_concepts: 6144
k: 16
sample_tokens: 130000
encoder_lr_scale: 0.1
torch_compile: false

stages:
  pretrain:
    encoder_warmup_tokens: 200000
    context_rows: 40000
    max_steps: 40
    eval_windows: 64
  recall:
    window_share: 0
    max_steps: 1400
    eval_windows: 64
    eval_rows: 48
    probe_rows: 0
  finetune:
    window_share: 0.25
    tasks: {hint: 2, hidden_attribute: 6, goal: 1, stated_attribute: 1, negation: 1, absent: 2}
    max_steps: 100
    half: true
    eval_questions: bank
    question_split: test
    eval_rows: 240
