"""Training a PCD: its arguments, its starts and its trainer."""
