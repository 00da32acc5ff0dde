"""The base config and model, and what they save: weights, cards and units."""
