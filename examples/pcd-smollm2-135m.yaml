# Every stage of the shipped PCD, sized for two CPU cores. The subject writes all of its own text.
#   unweave pcd run --config examples/pcd-smollm2-135m.yaml --output_dir runs/pcd-smollm2-135m
subject: HuggingFaceTB/SmolLM2-135M-Instruct
read_layer: 24
k: 16
dead_after_tokens: 100000
eval_questions: bank
eval_rows: 96

stages:
  synthsys:
    train_rows: 1000
    eval_rows: 96
  pretrain:
    encoder_warmup_tokens: 300000
    max_steps: 300
    eval_questions: null
  recall:
    per_device_train_batch_size: 32
    max_steps: 600
    encoder_lr_scale: 1.0
  finetune:
    per_device_train_batch_size: 32
    max_steps: 150
    half: true
    question_split: test
    eval_rows: 480
