"""The base Trainer and its arguments: saving, resuming, interrupts and memory."""
