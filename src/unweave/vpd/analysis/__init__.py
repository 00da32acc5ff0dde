"""Looking at a trained decomposition."""
