"""Toy models with known mechanisms, and how well a decomposition recovers them."""
