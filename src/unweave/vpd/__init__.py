"""Stochastic and adversarial parameter decomposition."""
