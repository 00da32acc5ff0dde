# The shipped decomposition: the defaults, for longer, steered to an L0. About 50 minutes on one CPU core.
#   unweave vpd train --config examples/vpd-pythia-14m.yaml --output_dir runs/vpd-pythia-14m
subject: EleutherAI/pythia-14m
sample_tokens: 1000000
max_steps: 3600
target_l0: 72
half: true
