"""What both methods share: the subject, checkpoints, data and the training loop."""
