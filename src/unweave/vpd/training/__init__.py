"""Training a decomposition."""
