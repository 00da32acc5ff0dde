"""Questions to train and test on: the bank, tasks, SynthSys and question files."""
