"""The modules that a decomposition adds to its subject."""
