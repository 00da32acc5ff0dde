# A PCD for Qwen2.5-1.5B-Instruct on streamed FineWeb, with this library's defaults.
# NOT RUN by this project.
#   unweave pcd pretrain --config examples/pcd-qwen2.5-1.5b.yaml --output_dir runs/pcd-qwen
subject: Qwen/Qwen2.5-1.5B-Instruct
dataset: HuggingFaceFW/fineweb
dataset_config: sample-10BT

read_layer: 14
per_device_train_batch_size: 128
max_steps: 9000  # 18M middle tokens
learning_rate: 3.0e-4
